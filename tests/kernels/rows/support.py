import torch


def step(function, arguments, incoming, dtype=None):
    """Return the result, and the gradient of each tensor of floats."""
    given = [
        x.detach().to(dtype or x.dtype).requires_grad_()
        if torch.is_tensor(x) and x.is_floating_point()
        else x
        for x in arguments
    ]
    result = function(*given)
    leaves = [x for x in given if torch.is_tensor(x) and x.requires_grad]
    return result.detach(), *torch.autograd.grad(result, leaves, incoming.to(result.dtype))


def assert_rounded(got, exact, terms=None, dtype=None):
    """Allow one rounding to the result's type, and a few in the arithmetic on terms of that size."""
    info = torch.finfo(got.dtype)
    arithmetic = 2.0**-52 if (dtype or got.dtype) == torch.float64 else 2.0**-23
    size = exact.abs() + (0 if terms is None else terms)
    allowed = info.eps / 2 * (exact.abs() + info.tiny) + 16 * arithmetic * size
    assert got.shape == exact.shape
    assert ((got.double() - exact).abs() - allowed).max() <= 0


def errors(ours, theirs, arguments, incoming):
    """Return for each function the root mean square error of its result and gradients, against float64."""
    exact = step(theirs, arguments, incoming, torch.float64)
    return [
        [
            (got - true).square().mean().sqrt().item()
            for got, true in zip(step(each, arguments, incoming), exact, strict=True)
        ]
        for each in (ours, theirs)
    ]
