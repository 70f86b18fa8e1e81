"""The cross entropy of a linear layer's logits, which are never all in memory.

Tokens are taken in chunks. A matrix product makes a chunk's logits, one kernel turns them into their own
gradient in place, and two more products take that to the gradients of the input and the weight. All of it
happens in the forward pass, so a step has no more products than torch's.
"""
