base: selex/aircraft
data: {source: herbarium19}
selex: {balance: false} # its classes are of very unequal size
