"""What `Client.write` does before it sends a row: check the data, encode it and sort it. None of this uses the network.

The modules here import pyarrow and NumPy, so they are themselves imported only once they are needed.
"""
