import pytest

from pyhip.graph.contraction import device, direct, host_cuts, host_forms, tiled

FORMS = {form.name.lower(): form for form in host_forms.Form}
KERNELS = {"direct": None, **{f"tile {tile.rows}x{tile.columns}": tile for tile in tiled.TILES}}
WAYS = [*FORMS, *KERNELS]


@pytest.fixture(params=[*WAYS, *(f"{name} in splits" for name in WAYS)])
def way(request, monkeypatch):
    """Forces one way to contract, whatever the size, and gives the kind of executor that has it."""
    name, _, parts = request.param.partition(" in ")
    if name in FORMS:
        every = host_forms.arrangements
        monkeypatch.setattr(
            host_forms, "arrangements", lambda problem: [a for a in every(problem) if a.form == FORMS[name]]
        )
        monkeypatch.setattr(host_cuts, "wanted_splits", lambda chosen: 3 if parts else 1)
        return "cpu"

    def choose(plan, problem):
        tile = KERNELS[name]
        method = tiled.Tiled(plan.device, problem, tile) if tile else direct.Direct(plan.device, problem)
        return method, 3 if parts else 1

    monkeypatch.setattr(device, "choose", choose)
    return "gpu"
