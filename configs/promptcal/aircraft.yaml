base: promptcal/cub
data: {source: aircraft}
promptcal: {neighbours: 5} # as in the authors' script; their formula gives 10
