"""The plain data that every layer shares. Nothing here does I/O.

arrays       named numpy arrays, and their bytes
observation  what a meter keeps of one appliance
profile      a meter's choice of signature and encoder, and the feature map that follows from it
model        a header and a method's arrays
sums         what a secure sum is asked to add up
privacy      from noise to ε
scores       accuracy and F1, from a confusion matrix
names, settings, extras   checks on what people type, and on what they have installed
"""
