"""The benchmark, which checks our results and then times them against other libraries.

A *peer* is whatever we are timed against: another library, or a simpler form of our own call. The
*floor* is a peer that only reads the input and writes the output, and so shows the cost of the
memory traffic. A *suite* is a list of jobs, and a *job* measures one case and fills in one `Row`.
"""
