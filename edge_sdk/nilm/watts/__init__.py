"""Each appliance's watts, from the house's total alone. The network that finds them is `methods.separator`.

`appliances` turns the household's labels into the separator's prompts. `estimates` runs it over the stored minutes, and
keeps its answers in step with minutes and labels. `steps` keeps the steps in power that a person can tap to label.
"""
