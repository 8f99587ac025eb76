"""The paper's parameters, and its equations as a short function each."""
