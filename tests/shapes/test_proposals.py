from dataclasses import astuple
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from rsx_ray.shapes import proposals
from rsx_ray.shapes.proposals import propose
from rsx_ray.shapes.segmentation import segment, touching

seeds = st.integers(0, 2**32 - 1)


def blocks(rng, shape, high, side):
    coarse = rng.integers(0, high, (shape[0] // side + 1, shape[1] // side + 1, *shape[2:]))
    return coarse.repeat(side, 0).repeat(side, 1)[: shape[0], : shape[1]]


def random_scene(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 28, 2), rng.choice([1, 3, 4]))
    pixels = (blocks(rng, shape, 220, 5) + rng.integers(0, 30, shape)).astype(np.uint8)
    return rng, pixels, blocks(rng, shape[:2], rng.integers(2, 20), 3) > 0


def whole_masks(regions):
    masks = np.zeros((len(regions), *regions.ranks.shape), bool)
    for index, (x0, y0, x1, y1) in enumerate(regions.boxes):
        masks[index, y0:y1, x0:x1] = regions.mask(index)
    return masks


def yard(channels):
    """An L-shaped house, and one whose roof has a lit and a shaded half."""
    pixels, instances = np.empty((96, 128, 4), int), np.zeros((96, 128), np.int32)
    instances[10:50, 10:25] = instances[35:50, 10:55] = 7
    instances[56:84, 80:110] = 300
    pixels[:] = 60, 120, 50, 10
    pixels[instances == 7] = 200, 200, 210, 90
    pixels[56:70, 80:110], pixels[70:84, 80:110] = (210, 80, 60, 150), (150, 50, 40, 120)
    pixels += np.random.default_rng(0).integers(-2, 3, pixels.shape)
    return pixels.astype(np.uint8)[
        ..., {1: np.s_[3:], 3: np.s_[:3], 4: np.s_[:]}[channels]
    ], instances


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_each_house_of_a_yard_is_proposed_and_selected_once(channels):
    pixels, instances = yard(channels)
    regions = propose(pixels, np.ones(instances.shape, bool))
    iou, instance = regions.best_iou(instances)
    kept = regions.selected(iou, 0.5)
    assert sorted(instance[kept]) == [7, 300]
    assert iou[kept].min() > 0.85
    assert regions.areas[-1] == instances.size


@given(seeds, st.sampled_from([40, 10_000]))
def test_regions_are_connected_unions_that_cover_the_valid_pixels(seed, max_px):
    _, pixels, valid = random_scene(seed)
    regions = propose(pixels, valid, min_px=6, max_px=max_px)
    masks = whole_masks(regions)
    assert np.array_equal(masks[regions.parents < 0].sum(axis=0), valid)
    assert np.array_equal(masks.sum(axis=(1, 2)), regions.areas)
    for index, mask in enumerate(masks):
        ((rows, cols),) = ndimage.find_objects(ndimage.label(mask)[0])
        assert list(regions.boxes[index]) == [cols.start, rows.start, cols.stop, rows.stop]
        if len(parts := masks[regions.parents == index]):
            assert len(parts) == 2
            assert np.array_equal(parts.sum(axis=0), mask)
            assert mask.sum() <= max_px
    for a, b in combinations(masks[regions.parents < 0], 2):
        assert (a | b).sum() > max_px or not (ndimage.binary_dilation(a) & b).any()


@given(seeds)
def test_each_merge_joins_the_most_similar_neighbours(seed):
    _, pixels, valid = random_scene(seed)
    colours = proposals._colours(pixels, valid)
    labels = segment(colours, valid, 100, 12)
    counts = proposals._described(colours, labels, int(labels.max()) + 1)[0]

    def similarity(pair):
        histograms = [counts[np.unique(labels[now == part])].sum(axis=0) for part in pair]
        shared = np.minimum(*(2 * histogram / histogram.sum() for histogram in histograms)).sum()
        box_px = np.prod(np.ptp(np.argwhere(np.isin(now, pair)), axis=0) + 1)
        return shared - box_px / proposals.REFERENCE_PX  # size and fill sum to this, plus 2

    parents, now = propose(pixels, valid, scale=100, min_px=12).parents, labels.copy()
    for region in range(len(counts), len(parents)):
        merged = np.flatnonzero(parents == region)
        assert similarity(merged) > max(map(similarity, touching(now))) - 1e-4
        now[np.isin(now, merged)] = region


@given(seeds)
def test_invalid_pixels_have_no_effect(seed):
    _, pixels, valid = random_scene(seed)
    repainted = np.asfortranarray(np.where(valid[..., None], pixels, ~pixels))
    one, other = (astuple(propose(each, valid, min_px=6)) for each in (pixels, repainted))
    assert all(map(np.array_equal, one, other, strict=False))


def test_a_block_has_the_same_regions_in_a_larger_picture():
    pixels, instances = yard(3)
    valid = np.ones(instances.shape, bool)
    alone = propose(pixels, valid)
    within = propose(np.pad(pixels, ((99, 99), (99, 99), (0, 0))), np.pad(valid, 99))
    assert np.array_equal(alone.boxes + 99, within.boxes)


@given(seeds)
def test_best_iou_is_that_of_the_masks(seed):
    rng, pixels, valid = random_scene(seed)
    instances = (blocks(rng, valid.shape, rng.integers(1, 6), 7) * 100_000).astype(np.int32)
    regions = propose(pixels, valid, min_px=6)
    for mask, iou, instance in zip(whole_masks(regions), *regions.best_iou(instances), strict=True):
        expected = {0: 0} | {
            number: (mask & (instances == number)).sum() / (mask | (instances == number)).sum()
            for number in set(instances[mask]) - {0}
        }
        assert iou == expected[instance] == max(expected.values())


@given(seeds, st.sampled_from([4, 10**9]))
def test_selected_regions_beat_all_that_they_overlap(seed, levels):
    rng, pixels, valid = random_scene(seed)
    regions = propose(pixels, valid, min_px=6)
    masks, scores = whole_masks(regions), rng.integers(0, levels, len(regions)) / levels
    merit = list(zip(scores, regions.areas, strict=True))
    expected = [
        index
        for index, mask in enumerate(masks)
        if scores[index] > 0.25
        and merit[index] == max(merit[at] for at in np.flatnonzero(masks[:, mask].any(axis=1)))
    ]
    assert list(regions.selected(scores, 0.25)) == expected


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("side_px", [4, 8, 16])
def test_a_picture_is_its_box_with_the_rest_zeroed(channels, side_px):
    pixels, valid = np.full((12, 16, channels), 200, np.uint8), np.zeros((12, 16), bool)
    valid[2:10, 5:9] = valid[6:10, 5:13] = valid[2, 12] = True
    regions = propose(pixels, valid)
    (picture,) = regions.pictures(pixels, [regions.areas.argmax()], side_px)
    assert picture.shape == (side_px, side_px, channels)
    near, far = np.s_[: side_px // 2 - 1], np.s_[side_px // 2 + 1 :]
    assert (picture[near, far] == 0).all()
    assert (picture[far] == 200).all()
    assert (picture[:, near] == 200).all()


def test_nothing_valid_gives_no_regions():
    pixels, instances = yard(3)
    regions = propose(pixels, np.zeros(instances.shape, bool))
    kept = regions.selected(regions.best_iou(instances)[0], 0.5)
    assert len(regions) == 0
    assert regions.pictures(pixels, kept, 8).shape == (0, 8, 8, 3)


def test_wrong_input_is_refused():
    pixels, valid = np.zeros((4, 4, 3), np.uint8), np.ones((4, 4), bool)
    for wrong in (pixels.astype(float), pixels[..., 0], pixels[..., :2], pixels[1:]):
        with pytest.raises(ValueError, match="expected uint8 pixels"):
            propose(wrong, valid)
    with pytest.raises(ValueError, match="expected 1 scores"):
        propose(pixels, valid).selected(np.ones(2), 0.5)
