"""The scenes: the examples of Newton and Warp as they ship, and a few programs in their style."""

# Warp's annotations are calls.
# mypy: disable-error-code="valid-type"

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import warp as wp

from .warp_programs import _humanoid, humanoid_fixture
from .warp_scenes import Scene

TINY_KERNELS = 40
WARM_UP_STEPS = 3


def _newton(name: str, *arguments: str) -> Any:
    import newton.viewer

    example = importlib.import_module(f"newton.examples.{name}").Example
    return example(newton.viewer.ViewerNull(), example.create_parser().parse_args(arguments))


def _particles(example: Any) -> list[Any]:
    return [example.state_0.particle_q, example.state_0.particle_qd]


def _taylor_green() -> Any:
    from warp.examples.fem.example_taylor_green import Example

    # The defaults of its command line.
    return Example(quiet=True, resolution=64, Re=250.0)


class _Reach:
    """Newton's `ik_h1` example, on the humanoid that comes with Newton. H1 is a download."""

    LIMBS = ("left_lower_arm", "right_lower_arm", "left_foot", "right_foot")

    def __init__(self) -> None:
        import newton.examples
        from newton import ik

        builder = newton.ModelBuilder()
        builder.add_mjcf(newton.examples.get_asset("nv_humanoid.xml"), floating=False)
        names = [label.rpartition("/")[2] for label in builder.body_label]
        model = self.model = builder.finalize()
        # The targets are where a slightly bent pose has its limbs.
        bent, state = np.random.default_rng(0).uniform(-0.3, 0, len(builder.joint_q)), model.state()
        newton.eval_fk(model, wp.array(bent, dtype=float), model.joint_qd, state)
        poses, objectives = state.body_q.numpy(), []
        for link in map(names.index, self.LIMBS):
            position = wp.array(poses[[link], :3], dtype=wp.vec3)
            rotation = wp.array(poses[[link], 3:], dtype=wp.vec4)
            objectives.append(ik.IKObjectivePosition(link, wp.vec3(), position))
            objectives.append(ik.IKObjectiveRotation(link, wp.quat_identity(), rotation))
        limits = ik.IKObjectiveJointLimit(model.joint_limit_lower, model.joint_limit_upper, 10.0)
        self.solver = ik.IKSolver(
            model=model,
            n_problems=1,
            objectives=[*objectives, limits],
            lambda_initial=0.1,
            jacobian_mode=ik.IKJacobianType.ANALYTIC,
        )
        self.joints = model.joint_q.reshape((1, model.joint_coord_count))
        with wp.ScopedCapture() as capture:
            self.solver.step(self.joints, self.joints, iterations=24)
        self.graph = capture.graph

    def step(self) -> None:
        wp.capture_launch(self.graph)


class _Learner:
    """A PyTorch policy and steps of 256 of MuJoCo Warp's humanoids, in one `torch.cuda.graph`."""

    def __init__(self, substeps: int) -> None:
        import mujoco_warp
        import torch

        self.model, self.data = model, data = humanoid_fixture(256, "newton")
        qpos, qvel, controls = map(wp.to_torch, (data.qpos, data.qvel, data.ctrl))
        torch.manual_seed(0)
        widths, nn = (qpos.shape[1] + qvel.shape[1], 256, 128, controls.shape[1]), torch.nn
        first, second, third = map(nn.Linear, widths, widths[1:])
        self.policy = nn.Sequential(first, nn.ELU(), second, nn.ELU(), third, nn.Tanh()).cuda()

        @torch.no_grad()
        def act_and_step() -> None:
            controls.copy_(self.policy(torch.cat([qpos, qvel], dim=1)))
            for _ in range(substeps):
                mujoco_warp.step(model, data)

        self.whole, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream), wp.ScopedStream(wp.stream_from_torch(self.stream)):
            for _ in range(WARM_UP_STEPS):
                act_and_step()
            with torch.cuda.graph(self.whole, stream=self.stream), wp.ScopedCapture(external=True):
                act_and_step()

    def step(self) -> None:
        self.whole.replay()


def _joints(learner: _Learner) -> list[Any]:
    return [learner.data.qpos, learner.data.qvel]


@wp.kernel
def _bump(x: wp.array(dtype=float)) -> None:
    x[wp.tid()] = x[wp.tid()] * 0.5 + 1.0


def _tiny_kernels() -> tuple[Callable[[], object], list[Any]]:
    arrays = [wp.full(32, float(place)) for place in range(TINY_KERNELS)]
    return lambda: [wp.launch(_bump, array.size, [array]) for array in arrays], arrays


def _one_humanoid() -> tuple[Callable[[], object], list[Any]]:
    program = _humanoid(1, "newton")
    return program.step, list(program.state)


class _Captured:
    """Some work that is captured once, or `again` in every frame."""

    def __init__(
        self, make: Callable[[], tuple[Callable[[], object], list[Any]]], again: bool
    ) -> None:
        (self.work, self.arrays), self.again = make(), again
        self.work()
        self.capture()

    def capture(self) -> None:
        with wp.ScopedCapture() as capture:
            self.work()
        self.graph = capture.graph

    def step(self) -> None:
        if self.again:
            self.capture()
        wp.capture_launch(self.graph)


def _captured(make: Any, frames: int, again: bool) -> Scene:
    return Scene(partial(_Captured, make, again), frames, lambda it: it.arrays)


_FIXED_GRID = ("--grid-type=fixed", "--grid-padding=20", "--max-active-cell-count=32768")

SCENES = {
    "newton-quadrupeds": Scene(
        partial(_newton, "basic.example_basic_urdf"),
        30,
        lambda it: [it.state_0.body_q, it.state_0.body_qd],
    ),
    "newton-cloth": Scene(partial(_newton, "cloth.example_cloth_hanging"), 4, _particles),
    "newton-mpm": Scene(partial(_newton, "mpm.example_mpm_granular"), 4, _particles, rewinds=False),
    "newton-mpm-fixed": Scene(
        partial(_newton, "mpm.example_mpm_granular", *_FIXED_GRID, "--substeps=2"), 4, _particles
    ),
    "newton-ik": Scene(_Reach, 10, lambda it: [it.joints]),
    "warp-taylor-green": Scene(_taylor_green, 25, lambda it: [it._u_field.dof_values]),
    "mjwarp-learning": Scene(partial(_Learner, 1), 40, _joints),
    "mjwarp-learning-4": Scene(partial(_Learner, 4), 10, _joints),
    "warp-tiny-40": _captured(_tiny_kernels, 200, again=False),
    "warp-tiny-40-again": _captured(_tiny_kernels, 20, again=True),
    "mjwarp-1-again": _captured(_one_humanoid, 10, again=True),
}
