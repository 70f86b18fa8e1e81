"""Cross entropy. The forward pass keeps two numbers for each row, and the backward pass is elementwise.

With class weights w, smoothing e over C classes, and p the softmax, the loss of a row with target t is

    -(1 - e) * w[t] * log p[t]  -  e / C * sum(w * log p)

So its gradient is `factor * p`, less the weight that each class has in that formula, where `factor` is the
sum of those weights.
"""
