base: selex/aircraft
data: {source: herbarium19}
selex: {balance: false} # Herbarium19's classes differ greatly in size
