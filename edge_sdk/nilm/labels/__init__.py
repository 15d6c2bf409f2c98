"""How a household gives, corrects and takes back names."""
