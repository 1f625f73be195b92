"""Builds what Smith et al.'s method needs: 3D shapes, visual words and their votes, and eye and mouth patches.

The shapes come from structure from motion, EM and PCA (their Step 2.3), and are topped up with ICT-FaceKit.
"""

import math
from pathlib import Path

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from gpuface.core.columns import LANDMARKS
from gpuface.core.geometry import MIRRORED, fit_weak_perspective, rotation_from_angles
from gpuface.face.exemplars import openness, sift
from gpuface.face.exemplars.consensus import REACH
from gpuface.face.exemplars.sift import BRANCHES, DESCRIPTORS, DIMENSIONS, WORDS, Vocabulary
from gpuface.kernels.crop import inverse, to_frame
from gpuface.training.corpus import WIDE_MOUTH, Corpus
from gpuface.training.head import Head, load_head
from gpuface.training.optimise import TrainingRun
from gpuface.training.scenes import EYES, MOUTH, SceneMaker, SceneMix, Scenes, misplaced_patches, rough_cells

VIEWS = 9  # photos of one person behind each shape
MIN_VIEWS = 3
SHAPES_PER_PERSON = 16
MIN_BASELINE_DEG = 25  # a point seen over a narrower spread of directions has no usable depth
HIDDEN_BEYOND_DEG = 95  # between the skin's normal and the direction of the camera
COMPONENTS = 8  # more than this fit the noise, and fill hidden points worse
CLOSED_MOUTH = 0.03
# Expressions drawn together, the share of faces that show them, and their greatest strength.
_EXPRESSIONS = (
    (("jawOpen",), 0.3, 1.0),
    (("mouthSmile", "cheekRaiser"), 0.4, 1.0),
    (("mouthUpperUp", "mouthLowerDown"), 0.3, 0.8),
    (("mouthStretch",), 0.1, 1.0),
    (("mouthPucker",), 0.08, 1.0),
    (("eyeBlink",), 0.25, 1.4),
    (("browInnerUp", "browOuterUp"), 0.2, 1.0),
    (("browDown",), 0.15, 1.0),
)

VOTES_PER_WORD = 64
VOCABULARY_BATCHES, VOTE_BATCHES, BATCH = 60, 500, 100
VOTE_SCENES = SceneMix(interocular=(26, 34), tilt_deg=8, harsh=0.15, occluder=0, cut=0, glasses=0.08, sunglasses=0)
RARE_WORD = 50  # sightings at which a word's votes count half
_SPAN = 2 * REACH + 1

PATCHES = {"eye": 3072, "mouth": 1024}  # multiples of 64, the twin's block
PROBES = 12000
SEARCH_PX, NEIGHBOURS = 2, 10  # while exemplars are chosen
SHUT_LABEL = 0.045  # labelling models leave this much between shut lids
PATCH_SCENES = SceneMix(
    size=96,
    interocular=(28, 32),
    shift=0,
    tilt_deg=6,
    harsh=0,
    shut_eyes=0.05,
    yawn=0.05,
    glasses=0.05,
    sunglasses=0,
    occluder=0,
    fringe=0,
    cut=0,
)


def build_exemplars(corpus: Corpus, ict_path: Path | None = None, count: int = 800, seed: int = 0) -> np.ndarray:
    """Builds centred float32 shapes (count, 68, 3) at the corpus's zero pose, in interocular distances.

    Up to half come from people whom the corpus shows from several sides, the rest from ICT-FaceKit (the bundled
    copy if `ict_path` is None). Each kind keeps its variation but is moved onto the corpus's own mean shape, as
    every way of labelling puts the jaw and brows in a slightly different place.
    """
    random = np.random.default_rng(seed)
    head = load_head(ict_path)
    points = corpus.landmarks / corpus.interocular[:, None, None]
    rotations = rotation_from_angles(torch.from_numpy(corpus.angles).double()).numpy()
    mean = mean_shape(points, rotations, normalised(head.landmarks))
    closed = corpus.gaps[:, 2] < CLOSED_MOUTH
    # Turned faces give the depth; those with a closed mouth then correct the lips and chin.
    neutral = mean_shape(points[closed], rotations[closed], mean)

    groups = _view_groups(corpus, count // 2, random)
    real = np.empty((0, 68, 3))
    if groups:
        raw = [structure_from_motion(points[g], rotations[g], visible(mean, rotations[g])) for g in groups]
        real = fill_and_denoise(np.stack([aligned(shape, mean) for shape in raw]), mean)
        real += neutral - real.mean(0) if len(real) > 1 else 0
    synthetic = ict_shapes(head, neutral, count - len(real), random)
    return normalised(np.concatenate([real, synthetic])).astype(np.float32)


def normalised(shapes: np.ndarray) -> np.ndarray:
    """Centres shapes (..., 68, 3), and scales them so that the eye centres are one unit apart."""
    eyes = np.linalg.norm(shapes[..., 36:42, :].mean(-2) - shapes[..., 42:48, :].mean(-2), axis=-1)
    return (shapes - shapes.mean(-2, keepdims=True)) / eyes[..., None, None]


def mean_shape(points: np.ndarray, rotations: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Finds the symmetric shape (68, 3) that best projects onto `points` (N, 68, 2) under `rotations` (N, 3, 3).

    `prior` counts as one more view from every side, so it settles the depth when all the faces are frontal.
    """
    cameras = rotations[:, :2]
    centred = points - points.mean(1, keepdims=True)
    normal = np.einsum("nij,nik->jk", cameras, cameras) + np.eye(3)
    shape = np.linalg.solve(normal, (np.einsum("npi,nij->pj", centred, cameras) + prior).T).T
    return (shape + shape[list(MIRRORED)] * [-1, 1, 1]) / 2


def visible(shape: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Marks the landmarks (N, 68) on the near side of a head, taken as a cylinder, under `rotations` (N, 3, 3)."""
    normals = (shape - [0, 0, shape[:, 2].max()]) * [1, 0, 1]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return -rotations[:, 2] @ normals.T > np.cos(np.radians(HIDDEN_BEYOND_DEG))


def structure_from_motion(points: np.ndarray, rotations: np.ndarray, seen: np.ndarray, rounds: int = 12) -> np.ndarray:
    """Recovers one rigid shape (68, 3) from its views `points` (N, 68, 2), reading only those `seen` (N, 68).

    Alternates between triangulating the points and refitting the weak-perspective cameras, which start from the
    rough `rotations` (N, 3, 3). A point that was not seen from two different enough directions is NaN.
    """
    has_baseline = rotations[:, 2] @ rotations[:, 2].T < np.cos(np.radians(MIN_BASELINE_DEG))  # (N, N)
    known = (seen[:, None] & seen[None] & has_baseline[..., None]).any((0, 1))
    seen = seen & known
    usable = seen.sum(1) >= 10
    points = np.where(seen[..., None], points, 0)[usable]
    seen = seen[usable]
    cameras = rotations[usable, :2]
    known &= seen.sum(0) >= 2
    shape = np.zeros((68, 3))
    for _ in range(rounds):
        # Shifts and points are solved together, because each view's centroid is that of different points.
        blocks = np.einsum("np,nij,nik->pjk", seen, cameras, cameras) + 1e-6 * np.eye(3)
        for _ in range(20):
            shifts = ((points - shape @ cameras.mT) * seen[..., None]).sum(1) / seen.sum(1)[:, None]
            targets = (((points - shifts[:, None]) * seen[..., None]) @ cameras).sum(0)
            shape = np.linalg.solve(blocks, targets[..., None])[..., 0]
        for view, mask in enumerate(seen):
            rotation, scale = fit_weak_perspective(
                torch.from_numpy(shape[mask]), torch.tensor(points[view, mask]).double()
            )
            cameras[view] = (scale * rotation[:2]).numpy()
    return np.where(known[:, None], shape, np.nan)


def aligned(shape: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Turns, scales and moves a `shape` (68, 3), which may hold NaN, onto `reference`."""
    known = np.isfinite(shape[:, 0])
    if not known.any():
        return shape
    source = shape - shape[known].mean(0)
    target = reference[known] - reference[known].mean(0)
    turned = source @ Rotation.align_vectors(target, source[known])[0].as_matrix().T
    return turned * np.linalg.norm(target) / np.linalg.norm(source[known]) + reference[known].mean(0)


def fill_and_denoise(shapes: np.ndarray, start: np.ndarray, rounds: int = 30) -> np.ndarray:
    """Fills the NaN in `shapes` (N, 68, 3) and lessens their noise, by EM for probabilistic PCA from `start`."""
    flat = shapes.reshape(len(shapes), -1)
    known = np.isfinite(flat)
    model = np.broadcast_to(start.ravel(), flat.shape)
    for _ in range(rounds):
        filled = np.where(known, flat, model)
        mean = filled.mean(0)
        _, spread, axes = np.linalg.svd((filled - mean) / len(flat) ** 0.5, full_matrices=False)
        noise = (spread[COMPONENTS:] ** 2).sum() / (len(mean) - COMPONENTS) + 1e-9
        modes = axes[:COMPONENTS] * np.sqrt(np.maximum(spread[:COMPONENTS, None] ** 2 - noise, 0))  # (K, 204)
        observed = modes * known[:, None]  # (N, K, 204)
        normal = observed @ modes.T + noise * np.eye(len(modes))
        model = mean + np.linalg.solve(normal, observed @ (filled - mean)[..., None])[..., 0] @ modes
    return model.reshape(shapes.shape)


def ict_shapes(head: Head, neutral: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Gives the `neutral` face (68, 3) random identities and expressions. Returns (count, 68, 3)."""
    millimetres = np.linalg.norm(head.landmarks[36:42].mean(0) - head.landmarks[42:48].mean(0))
    identities = np.tensordot(random.standard_normal((count, len(head.identities))), head.identities, 1)
    # Labelled poses are measured against the mean face, so an identity must not carry a tilt of its own.
    shapes = np.reshape([aligned(neutral + change / millimetres, neutral) for change in identities], (count, 68, 3))
    for names, share, max_strength in _EXPRESSIONS:
        movement = head.expressions[[name.startswith(names) for name in head.expression_names]].sum(0)
        strength = (random.random(count) < share) * random.uniform(0.1, max_strength, count)
        shapes += strength[:, None, None] * movement / millimetres
    # Lids and lips meet; they do not pass each other.
    upper, lower = [37, 38, 43, 44, 61, 62, 63], [41, 40, 47, 46, 67, 66, 65]
    shapes[:, upper, 1] = np.minimum(shapes[:, upper, 1], shapes[:, lower, 1])
    return shapes


def _view_groups(corpus: Corpus, limit: int, random: np.random.Generator) -> list[np.ndarray]:
    """Picks the rows of up to `limit` sets of views, each spread over one person's range of yaw."""
    people = [np.flatnonzero(corpus.person == person) for person in np.unique(corpus.person[corpus.person >= 0])]
    people = [rows for rows in people if len(rows) >= MIN_VIEWS and np.ptp(corpus.angles[rows, 0]) > MIN_BASELINE_DEG]
    groups = []
    for draw in range(SHAPES_PER_PERSON):
        for rows in people:
            if draw == 0 or (draw + 1) * VIEWS <= len(rows):
                bands = np.array_split(rows[np.argsort(corpus.angles[rows, 0])], min(VIEWS, len(rows)))
                groups.append(np.array([random.choice(band) for band in bands]))
    return groups[:limit]


def build_votes(corpus: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    """Clusters descriptors into words, and learns where the landmarks lie from each word."""
    torch.manual_seed(run.seed)
    # Every yaw is drawn equally often, as in the paper's Multi-PIE, or turned heads are outvoted.
    band = (np.abs(corpus.angles[:, 0]) // 10).astype(int).clip(max=8)
    faces_in_band = np.bincount(band).clip(min=len(corpus) / 100)
    how_often = np.where(corpus.person < 0, 1, 0.5) / faces_in_band[band]
    maker = SceneMaker(corpus, VOTE_SCENES, run.seed, weights=how_often)
    projection, branches, leaves = _vocabulary(maker, run)
    histograms, variances = _offsets_of_words(maker, Vocabulary(projection, branches, leaves), run)
    strongest = [_strongest(*part) for part in zip(histograms.split(256), variances.split(256), strict=True)]
    weights, bins = (torch.cat(parts) for parts in zip(*strongest, strict=True))
    return {
        "words.projection": projection,
        "words.branches": branches,
        "words.leaves": leaves,
        "votes.bins": bins.short(),
        "votes.weights": weights / weights.max(),
    }


def _vocabulary(maker: SceneMaker, run: TrainingRun) -> tuple[Tensor, Tensor, Tensor]:
    samples = []
    for _ in run.progress.track(range(run.share_of(VOCABULARY_BATCHES, minimum=3)), description="words"):
        # Descriptors near the middle lie on the face; those at the rim mostly on the background.
        cells, _ = rough_cells(maker.draw(BATCH), error=0.6)
        described = sift.descriptors(cells).unflatten(1, (DESCRIPTORS, DESCRIPTORS))
        inner = described[:, 2:-2, 2:-2].flatten(0, 2)
        samples.append(inner[torch.randperm(len(inner))[: len(inner) // 3]])
    sample = torch.cat(samples)
    projection = torch.linalg.eigh(sample.T.cov()).eigenvectors[:, -DIMENSIONS:].contiguous()
    sample = sample @ projection

    def centres(points: Tensor) -> Tensor:
        clusters = faiss.Kmeans(DIMENSIONS, BRANCHES, niter=15, seed=run.seed, min_points_per_centroid=1)
        copies = math.ceil(BRANCHES / len(points))  # k-means needs a point for each centre
        clusters.train(points.repeat(copies, 1).numpy())
        return torch.from_numpy(clusters.centroids)

    branches = centres(sample)
    branch = torch.cdist(sample, branches).argmin(1)
    leaves = [centres(torch.cat([sample[branch == b], branches[b, None]])) for b in range(BRANCHES)]
    return projection, branches, torch.cat(leaves)


def _offsets_of_words(maker: SceneMaker, vocabulary: Vocabulary, run: TrainingRun) -> tuple[Tensor, Tensor]:
    """Returns histograms (W, 15, 15, 68) and variances (W, 68) of each landmark's offset from a word, in cells."""
    counts = torch.zeros(WORDS * _SPAN * _SPAN * LANDMARKS)
    seen = torch.zeros(WORDS)
    sums, squares = torch.zeros(2, WORDS, LANDMARKS, 2)
    steps = torch.arange(DESCRIPTORS) - (DESCRIPTORS - 1) / 2
    sites = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
    for _ in run.progress.track(range(run.share_of(VOTE_BATCHES)), description="votes"):
        scenes = maker.draw(BATCH)
        cells, placement = rough_cells(scenes, error=0.6)
        words = sift.nearest_words(cells, vocabulary, 1).flatten()
        landmarks = to_frame(scenes.landmarks, inverse(placement)) / sift.STEP
        offsets = (landmarks[:, None] - sites[:, None]).flatten(0, 1)  # (B × 529, 68, 2)
        seen += words.bincount(minlength=WORDS)
        sums.index_add_(0, words, offsets)
        squares.index_add_(0, words, offsets.square())
        x, y = (offsets + REACH).round().int().unbind(-1)
        places = (words.int()[:, None] * _SPAN + y) * _SPAN + x
        bins = places * LANDMARKS + torch.arange(LANDMARKS, dtype=torch.int)
        bins = bins[(x >= 0) & (x < _SPAN) & (y >= 0) & (y < _SPAN)]
        counts.index_add_(0, bins, torch.ones(len(bins)))
    times = seen.clamp_min(1)[:, None, None]
    variances = (squares / times - (sums / times).square()).sum(-1)
    histograms = counts.view(WORDS, _SPAN, _SPAN, LANDMARKS).div_((seen + RARE_WORD)[:, None, None, None])
    return histograms, variances


def _strongest(shares: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Keeps each word's best votes, as weights and bins (W, V), from what `_offsets_of_words` gives."""
    taps = torch.tensor([1.0, 2, 1])
    kernel = taps.outer(taps).expand(LANDMARKS, 1, 3, 3)
    smooth = F.conv2d(shares.permute(0, 3, 1, 2), kernel, padding=1, groups=LANDMARKS)
    # Like votes are merged into their mode. One at the rim is only the slope towards a mode out of reach.
    is_mode = smooth == F.max_pool2d(smooth, 3, stride=1, padding=1)
    modes = F.pad((smooth * is_mode)[..., 1:-1, 1:-1], (1, 1, 1, 1))
    steps = torch.arange(_SPAN) - float(REACH)
    # The root keeps the commonest pose from drowning the others.
    weights = modes.sqrt() / (torch.hypot(steps[:, None], steps) + 6) / (variance[..., None, None] + 40)
    best = weights.permute(0, 2, 3, 1).flatten(1).topk(VOTES_PER_WORD)
    bins, order = best.indices.sort(1)  # neighbours in memory vote together
    return best.values.gather(1, order), bins


def build_exemplar_patches(corpus: Corpus, run: TrainingRun) -> dict[str, Tensor]:
    """Chooses the eyes and mouths whose gaps a new patch takes, if it looks most like them."""
    torch.manual_seed(run.seed)
    how_often = (1 + 2 * (corpus.gaps[:, 2] > WIDE_MOUTH)) * corpus.fine + 1e-9
    maker = SceneMaker(corpus, PATCH_SCENES, run.seed, weights=how_often)
    scenes = maker.draw(run.part_of(2 * max(PATCHES.values()), minimum=200))
    probes = maker.draw(run.part_of(PROBES, minimum=50))
    return _chosen_patches("eye", EYES, scenes, probes, run) | _chosen_patches("mouth", MOUTH, scenes, probes, run)


def _chosen_patches(name: str, parts: slice, scenes: Scenes, probes: Scenes, run: TrainingRun) -> dict[str, Tensor]:
    """Starts from three times as many as are wanted, and drops those that mislead the probes most."""
    patches, gaps = _labelled_patches(scenes, parts, error=0.3)
    probe_patches, truth = _labelled_patches(probes, parts, error=1.5)
    weights = openness.core_weights()
    cores = openness.normalised_cores(patches, weights, search=0)[:, 0]
    # The first components are mostly the direction of the light, so they are weighted down.
    variances, components = torch.linalg.eigh(cores.T @ cores / len(cores))
    basis = components[:, -openness.COMPONENTS :] * variances[-openness.COMPONENTS :].clamp_min(1e-9) ** -0.25
    exemplars = F.normalize(cores @ basis, dim=1).T

    def nearest_among(pool: Tensor) -> Tensor:
        return openness.nearest_patches(probe_patches, weights, basis, exemplars[:, pool], SEARCH_PX, NEIGHBOURS)

    pool = torch.arange(3 * PATCHES[name]) % len(gaps)
    for _ in run.progress.track(range(8), description=f"{name} exemplars"):
        least_harmful_first = _harm(nearest_among(pool), gaps[pool], truth).argsort(stable=True)
        pool = pool[least_harmful_first[: -PATCHES[name] // 4]]
    gaps = gaps[pool]
    if name == "eye":
        gaps = gaps * ((gaps - 0.01) / (SHUT_LABEL - 0.01)).clamp(0, 1)
    else:  # a smile and shut lips often look alike, so a gap moves halfway to those of the mouths that it matches
        matched = gaps.scatter_reduce(0, nearest_among(pool).flatten(), truth.repeat_interleave(NEIGHBOURS), "mean")
        gaps = gaps.lerp(matched, 0.5)
    return {f"{name}.basis": basis, f"{name}.exemplars": exemplars[:, pool], f"{name}.gaps": gaps}


def _labelled_patches(scenes: Scenes, parts: slice, error: float) -> tuple[Tensor, Tensor]:
    """Returns patches (N, 32, 32) and their gaps (N,)."""
    gaps = scenes.gaps[:, parts]
    is_known = gaps.isfinite()
    return misplaced_patches(scenes, parts, error)[is_known], gaps[is_known]


def _harm(nearest: Tensor, gaps: Tensor, truth: Tensor) -> Tensor:
    """Returns how much worse than a guess each exemplar (E,) answered the probes that had it among their nearest.

    Searched over offsets, some exemplars match a brow or a nostril better than any matches the eye or the mouth.
    """
    excess = (gaps[nearest] - truth[:, None]).abs() - (truth - truth.median()).abs()[:, None]
    return torch.zeros(len(gaps)).index_add_(0, nearest.flatten(), excess.flatten())
