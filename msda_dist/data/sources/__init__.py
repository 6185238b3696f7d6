"""Finding a user's images and labels, for the build, `predict` and `drift`.

`reader.py` has the interface, `readers/` a file for each kind of SOURCE, and `registry.py` the two
entry points. The other modules are the parts that readers share.
"""
