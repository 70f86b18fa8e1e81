"""Attention of one new token for each sequence over a paged cache.

The keys of all sequences are cut into tiles and laid end to end, and each *share* is an equal run of them.
So a ragged batch and one long sequence load the GPU alike, and the host never needs a length.

    tiles    | seq 0 . . . . . | seq 1 . | seq 2 . . . . . . . . |
    shares   | 0           | 1           | 2         | 3         |

Here share 1 finishes sequence 1 by itself. Sequences 0 and 2 are cut, so their shares leave partial results,
and a second kernel merges those in a fixed order.
"""
