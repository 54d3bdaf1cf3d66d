"""Lists that grow, and tensors whose size depends on the data."""

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, check  # noqa: E402


@pytest.fixture(params=DEVICES)
def xs(request):
    """Whole numbers, whose sums are the same in any order."""
    row = torch.tensor([3.0, -1, 4, -1, 5, -9, 2, 6], device=request.param)
    return [row * scale for scale in (1, -3, 0, 64)]


def keeps_a_history(x):
    sizes, states, log = [], [x], []
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        sizes.append(x.abs().sum().item())
        states += [x]
        if x[0] > 2:
            log.append({"pass": len(sizes), "pair": (x[0], "large")})
    return sizes, states, log, torch.stack(states, 1), torch.cat(states), len(log), bool(log)


def reads_its_history(x):
    sums = [x.sum()]
    for k in range(100):
        x = (x / 2).trunc()
        sums.append(x.sum())
        if k > 1 and sums[-1] == sums[-2] == sums[k - 1]:
            break
    total = 0
    for at, (each, other) in enumerate(list(zip(range(2), (5, 6), strict=True))):
        total += at * each * other
    for at, each in enumerate(sums):
        total = total + at * each
    return total, sums[0], torch.stack(sums[-3:]).sum(), sum(sums), max(sums), sums + [x[0]]  # noqa: RUF005


def adds_floats_as_python_does(x):
    errors = []
    while x.abs().sum() > 1:
        x = x / 3
        errors.append(x[0].item() * 1e-3 + 0.1)
    return sum(errors), sum(x.tolist()), torch.tensor(errors, device=x.device)


def keeps_a_window(x):
    window = []
    while x.abs().sum() > 1:
        if len(window) == 3:
            x = x - (window.pop(0) / 16).trunc()
        x = (x / 2).trunc()
        if x[0] != 7:
            window.append(x)
    if window:
        window[-1] = x + 1
    return window


def indexes_lists(x):
    steps, pair, table = [torch.sin, torch.cos], [x + 1, x - 1], [k * k for k in range(40)]
    k = int(x[0] > 0)
    pair[k].mul_(2)
    pair[1 - k] = x * 5
    return steps[k](x), pair, table[int(x[2].abs()) % 40], (1.5, None)[k]


def slices(x):
    rows, total = x.new_zeros(10, 8), x.new_zeros(8)
    for k in range(10):
        if x.abs().sum() < 1:
            break
        rows[k] = x = (x / 2).trunc()
        rows[k + 1 :] += 1
        total += rows[:k].sum(0) + (rows[: k + 1] @ x) @ rows[: k + 1] + rows[k : k + 1][0]
        total += rows[: k + 1].amax(0) + torch.einsum("ij,ik->j", rows[k:], rows[: 10 - k])
    return (
        total,
        rows[:k],
        rows[k:, 1:].T * 2,
        rows[: k + 1][-1],
        rows[:k].shape[0],
        x[k % 8 :].argmax(),
    )


def long_slices(x):
    trail, k = x.new_zeros(100), 0
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        trail[2 * k : 2 * k + 2] = x[:2]
        trail[:k] -= torch.arange(100, device=x.device)[:k]
        k += 1
    return trail, trail[:k].sum(), trail.narrow(0, k, 2)


def masks(x):
    y = x.clone()
    while (large := y.abs() > 2).any():
        y[large] = (y[large] / 2).trunc()
        y[y < 0] += 1
    grid = x.view(2, 4) + 0
    grid[:, x[:4] > 0] = x[:2, None]
    (at,) = torch.where(x > 0)
    y[at] = x[at] * y[x > 0]
    chosen = x[x != 0]
    return y, grid, chosen, chosen.mean(), (grid > 3).nonzero(), len(chosen), grid[grid < 0].prod()


def masked_loss(x):
    w = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(w[x > 0].sqrt().sum() + (w * w)[x < 0].sum(), w)
    return slope


def writes_a_text(x):
    tokens = x[None, :2].long()
    while tokens[0, -1].abs() > 0:
        tokens = torch.cat([tokens, (tokens[:, -1:] / 2).long()], dim=-1)
    return tokens, tokens.shape[1], tokens.sum(1)


def keeps_some(x):
    kept = x[:0]
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        if x[1] % 2 == 0:
            kept = torch.cat([kept, x[:2]])
        kept = torch.cat([x[x > 2], kept])
    return kept


def fills_a_list_of_nones(x):
    found = [None] * 20
    for k in range(20):
        x = (x / 2).trunc()
        if x[0] % 2 == 1:
            found[k] = x
        if not x.any():
            break
    return found, x + 1 if found[k - 1] is None else found[k - 1]


def picks_a_list(x):
    ends = [x[0], 1.5] if x[0] > 0 else [x[1]]
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        ends[-1] = max(ends) + 1
    return ends, len(ends)


def walks_back(x):
    held = {"path": [x[0]]}
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        held["path"] += [x[1], x[2]]
    held["path"].reverse()
    return held, held["path"][1:][::-1], held["path"][0]


def never_makes_a_second_pass(x):
    found = []
    while x[0] > 0:
        found.append(x + 1)
        break
    return found


def pads_a_mask(x):
    seen, total = x[None, :2], 0
    while x.abs().sum() > 1:
        x = (x / 2).trunc()
        seen = torch.cat([seen, x[None, :1]], 1)
        room = torch.nn.functional.pad(seen, (0, 16 - seen.shape[-1]))
        total = total + room + seen[[0, 0], [-1, 1]].sum()
    return total


def works_on_what_is_left(x):
    left, total = x.abs(), x.new_zeros(())
    while len(left) > 0:
        left = (left / 2).trunc()
        left[left > 99] -= 50
        total += left.sum()
        left = left[left > 0]
    return total, left


@pytest.mark.parametrize(
    "function",
    [
        keeps_a_history,
        reads_its_history,
        adds_floats_as_python_does,
        keeps_a_window,
        indexes_lists,
        slices,
        long_slices,
        masks,
        masked_loss,
        writes_a_text,
        keeps_some,
        fills_a_list_of_nones,
        picks_a_list,
        walks_back,
        never_makes_a_second_pass,
        pads_a_mask,
        works_on_what_is_left,
    ],
)
def test_it_gives_eagers_bits(function, xs):
    assert check(function, *xs).recordings == 1


def test_losses_and_statistics_leave_the_padding_out(xs):
    numpy, functional = pytest.importorskip("numpy"), torch.nn.functional

    def fit(x):
        w, known, losses = x.outer(x[:3]).div(99).requires_grad_(), x >= x[1], []
        classes = (x.abs() % 3).long()
        while len(losses) < 3 or (numpy.std(losses[-3:]) > 0.01 and len(losses) < 9):
            loss = functional.cross_entropy(w[known], classes[known])
            loss = loss + functional.mse_loss(w[known], w[known].detach() / 2)
            w = (w - torch.autograd.grad(loss, w)[0]).detach().requires_grad_()
            losses.append(loss.item())
        rows = w.detach().index_select(0, known.nonzero()[:, 0])
        return rows.std(0), rows.var(), rows.var(1), numpy.mean(losses)

    check(fit, *xs, tolerance={"rtol": 1e-4, "atol": 1e-5})


def test_a_list_from_before_the_call_grows(xs):
    def note(x, history):
        while x.abs().sum() > 1:
            x = x / 2
            history.append(x[0])

    check(note, *((x, ["start"]) for x in xs))


def collects(x):
    items, steps = [], x.repeat(30, 1)
    for row in steps:
        x = x / 2 + row
        items.append(x)
    for at, (rate, row) in enumerate(list(zip([0.5] * 2, steps, strict=False))):
        x = x * rate + row * at
    for rate, row in zip([0.5 + k for k in range(40)], steps, strict=False):
        x = x / rate + row
    return torch.stack(items).view(-1), x.new_zeros(len(items)), [y[0] for y in items], x


def test_long_loops_over_sequences_are_not_unrolled(xs):
    jitted = check(collects, *xs)
    assert [loop.iterations for loop in jitted.report.loops] == [30, 30]


def test_a_numpy_table_is_indexed_on_the_device(xs):
    rates = pytest.importorskip("numpy").linspace(0.1, 0.6, 50)

    def anneal(x):
        k = 0
        while x.abs().sum() > 1:
            x, k = x * rates[k], k + 1
        for rate in rates:
            x = x + rate
        return x

    assert len(check(anneal, *xs).report.loops) == 2


def test_the_largest_of_nothing_raises_as_in_eager(xs):
    jitted = check(lambda x: x[x > 0].max(), xs[0])
    with pytest.raises(RuntimeError, match="numel"):
        jitted(xs[2])
    assert_same(jitted(xs[1]), xs[1].max())


def test_an_item_that_changes_after_it_was_added_is_refused(xs):
    def shares(x):
        items = []
        while x.abs().sum() > 1:
            x /= 2
            items.append(x)
        return items

    with pytest.raises(gl.CaptureError, match="a growing list holds"):
        check(shares, xs[0])


def test_a_list_and_messages_outgrow_their_first_room(xs, capsys):
    def count(x):
        seen = []
        while x[0] < 4200:
            x[0] += torch.rand_like(x[0]) * 2
            seen.append(x[0].item())
            print(len(seen))
        return seen

    jitted = check(count, xs[0] - 100)
    said = capsys.readouterr().out.split()
    assert said[: len(said) // 2] == said[len(said) // 2 :]
    assert jitted.recordings == 2
