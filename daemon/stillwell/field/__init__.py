"""Reading the plant: each protocol, and the assembling of readings into samples."""
