"""A cascade of small perceptrons on SIFT's gradient histograms, from the consensus to final landmarks and pose."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gpuface.core.columns import LANDMARKS
from gpuface.core.geometry import rotation_from_rows
from gpuface.face.exemplars.sift import even_contrast, features_around
from gpuface.face.shape import Fit
from gpuface.kernels.crop import ALIGNED_INTEROCULAR, FIRST_INTEROCULAR
from gpuface.kernels.layers import Convolution, Linear, constant

# The landmarks around which the local steps read: enough to pin down the rest.
ANCHORS = (
    0, 3, 6, 8, 10, 13, 16, 17, 19, 21, 22, 24, 26, 27, 30, 31, 33, 35,
    36, 38, 39, 41, 42, 43, 45, 46, 48, 51, 54, 57, 62, 66,
)  # fmt: skip
STATE = 256  # numbers that each step hands to the next
TURN_UNIT, GROWTH_UNIT = 0.07, 0.02  # what an answer of 1 stands for; for a landmark it is a pixel
_ANSWERS = 2 * LANDMARKS + 7  # steps for the landmarks, for two rows of the rotation and for the scale
_DESCRIPTION = _ANSWERS + 1


def described(fit: Fit) -> Tensor:
    """Returns a fit as a network's inputs (B, 144). The last is always 1, so all zeros can stand for no fit."""
    scale = fit.interocular.clamp_min(1)[:, None] / FIRST_INTEROCULAR
    parts = [fit.landmarks.flatten(1) / 30, fit.rotation[:, :2].flatten(1), scale.log(), torch.ones_like(scale)]
    return torch.cat(parts, 1).clamp(-3, 3).detach()


def _stepped(fit: Fit, answers: Tensor, stride: float) -> Fit:
    """Moves a fit by a step's answers (B, 143), which a first step gives in larger strides."""
    shifts, turn, growth = answers.split([2 * LANDMARKS, 6, 1], 1)
    landmarks = fit.landmarks.detach().add(shifts.unflatten(1, (LANDMARKS, 2)), alpha=stride)
    rows = fit.rotation[:, :2].detach().add(turn.unflatten(1, (2, 3)), alpha=TURN_UNIT * stride)
    rotation, _ = rotation_from_rows(rows)
    factor = (GROWTH_UNIT * stride * growth[:, 0]).clamp(-1, 1).exp()
    return Fit(landmarks, rotation, fit.interocular.detach() * factor)


class Uncertainty(NamedTuple):
    face_logit: Tensor  # (B,) that the crop holds an upright face at all
    pose_error: Tensor  # (B,) expected, in degrees
    landmark_error: Tensor  # (B,) expected, in interocular distances


class WholeStep(nn.Module):
    """Reads all of the cells. Its first layers are shared between places, so they need fewer training faces."""

    def __init__(self, widths: tuple[int, int, int], hints: int = 0) -> None:
        super().__init__()
        first, second, third = widths
        self.shared = nn.Sequential(
            Convolution(8, first, 3, stride=2, pad=False),
            Convolution(first, second, 3, 2),
            Convolution(second, third, 3, 2),
        )
        self.layers = nn.Sequential(Linear(16 * third + hints, STATE), Linear(STATE, STATE))
        self.answer = Linear(STATE, _ANSWERS, last=True)

    def forward(self, cells: Tensor, hint: Tensor | None = None) -> tuple[Tensor, Tensor]:
        seen = self.shared(cells).flatten(1)
        state = self.layers(seen if hint is None else torch.cat([seen, hint.to(seen.dtype)], 1))
        return self.answer(state), state


class LocalStep(nn.Module):
    """Reads the 4×4 cells around each anchor, wherever the step before put it."""

    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.per_anchor = nn.Parameter(torch.empty(len(ANCHORS), 128, width))
        self.layers = nn.Sequential(Linear(len(ANCHORS) * width + STATE + _DESCRIPTION, 320), Linear(320, STATE))
        self.answer = Linear(STATE, _ANSWERS, last=True)
        self.anchors = nn.Buffer(torch.tensor(ANCHORS), persistent=False)

    def forward(self, cells: Tensor, fit: Fit, state: Tensor) -> tuple[Fit, Tensor]:
        seen = features_around(cells, fit.landmarks.detach().index_select(1, self.anchors), self.per_anchor).flatten(1)
        state = state + self.layers(torch.cat([seen, state, described(fit).to(seen.dtype)], 1))
        return _stepped(fit, self.answer(state), stride=1), state


class Refiner(nn.Module):
    """Two passes: `locate` on the head box's crop, and `settle` on a crop aligned to the result."""

    def __init__(self) -> None:
        super().__init__()
        self.mean_face = nn.Parameter(torch.empty(LANDMARKS, 2), requires_grad=False)  # in interocular distances
        self.first_whole, self.first_local = WholeStep((32, 64, 80), _DESCRIPTION), LocalStep()
        self.second_whole, self.second_locals = WholeStep((40, 80, 112)), nn.ModuleList([LocalStep(), LocalStep()])
        self.doubt = nn.Sequential(Linear(STATE, 64), Linear(64, 3, last=True))

    def locate(self, cells: Tensor, hint: Tensor | None) -> list[Fit]:
        """Returns the fit after each step. The hint is the `described` consensus, if there is one."""
        cells = even_contrast(cells)
        answers, state = self.first_whole(cells, cells.new_zeros(len(cells), _DESCRIPTION) if hint is None else hint)
        fit = _stepped(self._average(len(cells), FIRST_INTEROCULAR), answers, stride=6)
        return [fit, self.first_local(cells, fit, state)[0]]

    def settle(self, cells: Tensor) -> tuple[list[Fit], Uncertainty]:
        """Takes no hint, so that agreement with the first pass and with the consensus is evidence."""
        cells = even_contrast(cells)
        answers, state = self.second_whole(cells)
        fits = [_stepped(self._average(len(cells), ALIGNED_INTEROCULAR), answers, stride=5)]
        for step in self.second_locals:
            fit, state = step(cells, fits[-1], state)
            fits.append(fit)
        logit, pose, landmark = self.doubt(state).unbind(1)
        return fits, Uncertainty(logit, 6 * pose.clamp(-4, 4).exp(), 0.06 * landmark.clamp(-4, 4).exp())

    def _average(self, count: int, interocular: float) -> Fit:
        frontal = constant(self.mean_face.device, 1, 0, 0, 0, 1, 0, 0, 0, 1).view(3, 3)
        landmarks = self.mean_face * interocular
        size = constant(self.mean_face.device, interocular)
        return Fit(landmarks.expand(count, -1, -1), frontal.expand(count, 3, 3), size.expand(count))
