"""SimGCD: category discovery with a classifier over known and novel classes."""
