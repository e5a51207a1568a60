base: promptcal/cub
data: {source: stanford_cars}
