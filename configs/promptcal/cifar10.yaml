base: promptcal/cifar100
data: {source: cifar10}
promptcal: {neighbours: 10} # as in the authors' script; their formula gives 102
