"""The simulator and the fluid model as machine code, which runs without Numba.

`building` has Numba and LLVM compile them to one object file, in a process of its own. `tables` is all that Numba has
to be taught for that. `sources` says what goes in, and names the file after it. `loading` finds that file, in a wheel
or in the cache, and hands it to llvmlite.
"""
