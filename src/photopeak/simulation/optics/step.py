"""What becomes of photons at their next faces, and on the sensors. The tracers only decide which photons go next.

A CPU takes a batch of photons through these passes, and a GPU's thread a batch of one. The passes are short, since a
processor overlaps the turns of a short loop, and spends a long one waiting for each result in its chain.
"""

from typing import Any

from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.simulation.base.lane_arrays import (
    Places,
    gather,
    gather_vector,
    load,
    load_vector,
    look_up,
    store,
    store_vector,
)
from photopeak.simulation.base.lanes import LANES, Real, Whole, as_int, floor, multiply_add, spread, where, word
from photopeak.simulation.base.random import bits_at, keyed_words, place_ahead, unit_interval
from photopeak.simulation.base.series import HALF, ONE, ZERO, at_least, at_most, negative_log
from photopeak.simulation.base.vectors import along, dot, scaled
from photopeak.simulation.optics.cell_exit import find_normals, find_surfaces, fly
from photopeak.simulation.optics.faces import (
    BULK,
    COUNT_U,
    COUNT_V,
    FIRST_PLACE,
    GAP,
    IN_CELL,
    INDEX_RATIO,
    IS_DIFFUSE,
    LOST,
    OUTCOME,
    REFLECTIVITY,
    ROUGHNESS,
    Optics,
    U,
    V,
)
from photopeak.simulation.optics.photon import (
    FAR,
    GONE,
    MOST_BOUNCES,
    Vector,
    draw_facet,
    draw_isotropic,
    draw_lambertian,
    draw_square_tilt,
    either,
    lean,
    meet_cover,
    meet_face,
    meet_facet,
)


def batch_fields(room: int) -> list[tuple[Any, ...]]:
    """All that a photon takes from one step to the next."""
    return [
        ("point", "f4", (3, room)),
        ("direction", "f4", (3, room)),
        ("reach", "f4", (room,)),  # the absorption lengths that it will yet survive
        ("place", "u4", (room,)),  # in the random sequence
        ("bounces", "i4", (room,)),
        ("held", "i4", (room,)),  # the face that it must meet again, negative from outside; or 0
    ]


def step_fields(room: int) -> list[tuple[Any, ...]]:
    """What the passes of one step hand each other, and last its results.

    Several columns serve one pass after another, which keeps them in the cache. When a step ends, `cosine` is that of
    the new direction to the normal, for a photon that leaves.
    """
    return [
        *((name, "f4", (3, room)) for name in ("normal", "vector")),
        *((name, "f4", (room,)) for name in ("ratio", "reflectivity", "leaving", "property")),
        *((name, "f4", (room,)) for name in ("cosine", "chance", "scale", "push")),
        *((name, "i4", (room,)) for name in ("face", "surface", "state", "chosen")),
        ("bits", "u4", (room,)),
        ("distance", "f4", (room,)),
        ("outcome", "i4", (room,)),
    ]


@inline
def set_off(b: Any, flash: Any, first: Whole, places: Places) -> None:
    """Put a flash's photons into a batch. `first` has the numbers of those at the first of the places."""
    # `held` and `bounces` keep the direction's random bits until the second pass.
    key0, key1, x, y, z, index = flash.key[0], flash.key[1], flash.at[0], flash.at[1], flash.at[2], first
    for i in places:
        bits, more_bits = keyed_words(key0, key1, index)
        store(b.held, i, bits)
        store(b.bounces, i, more_bits)
        store(b.place, i, bits_at(word(bits + more_bits)))
        store_vector(b.point, i, (spread(x, first), spread(y, first), spread(z, first)))
        index = index + LANES
    for i in places:
        store_vector(b.direction, i, draw_isotropic(word(load(b.held, i)), word(load(b.bounces, i))))
        store(b.bounces, i, spread(0, first))
        store(b.held, i, spread(0, first))
    for i in places:
        store(b.reach, i, negative_log(unit_interval(load(b.place, i))))


@inline
def _draw_bits(b: Any, step: Any, places: Places) -> None:
    for i in places:
        place = place_ahead(load(b.place, i), u32(1))
        store(b.place, i, place)
        store(step.bits, i, bits_at(place))


@inline
def _read_surfaces(table: Array, step: Any, column: Array, places: Places) -> None:
    for i in places:
        store(column, i, look_up(table, load(step.surface, i)))


@inline
def _meet_plain_faces(here: int, b: Any, step: Any, places: Places) -> None:
    _draw_bits(b, step, places)
    for i in places:
        store(step.cosine, i, dot(load_vector(b.direction, i), load_vector(step.normal, i)))
        store(step.chance, i, unit_interval(load(step.bits, i)))
    for i in places:
        surface = load(step.ratio, i), load(step.reflectivity, i)
        scale, push, reflected = meet_face(load(step.cosine, i), *surface, load(step.chance, i))
        store(step.cosine, i, multiply_add(load(step.cosine, i), scale, push))
        store(step.outcome, i, where(reflected, here, as_int(load(step.leaving, i))))
        store_vector(
            b.direction, i, along(scaled(load_vector(b.direction, i), scale), load_vector(step.normal, i), push)
        )


@inline
def _draw_facets(roughness: Array, b: Any, step: Any, places: Places) -> None:
    _read_surfaces(roughness, step, step.property, places)
    _draw_bits(b, step, places)
    for i in places:
        store(step.property, i, draw_square_tilt(load(step.property, i), load(step.bits, i)))
    _draw_bits(b, step, places)
    for i in places:
        store_vector(step.vector, i, draw_facet(load(step.property, i), load(step.bits, i)))
    for i in places:
        store_vector(step.vector, i, lean(load_vector(step.normal, i), load_vector(step.vector, i)))


@inline
def _meet_surfaces(here: int, facets: Array, b: Any, step: Any, places: Places) -> None:
    """Afterwards `step.state` is negative for the photons that a cover sent back."""
    _draw_bits(b, step, places)
    for i in places:
        ratio, is_outside = load(step.ratio, i), load(b.held, i) < 0
        cosine = dot(load_vector(b.direction, i), load_vector(facets, i))
        store(step.chance, i, unit_interval(load(step.bits, i)))
        store(step.ratio, i, where(is_outside, ONE / ratio, ratio))
        store(step.cosine, i, where(is_outside, -cosine, cosine))
    for i in places:
        surface = load(step.ratio, i), load(step.reflectivity, i)
        scale, push, state = meet_facet(load(step.cosine, i), load(b.held, i) < 0, *surface, load(step.chance, i))
        store(step.state, i, state)
        store(step.scale, i, scale)
        store(step.push, i, push)
    for i in places:
        kept = scaled(load_vector(b.direction, i), load(step.scale, i))
        direction = along(kept, load_vector(facets, i), load(step.push, i))
        store_vector(b.direction, i, direction)
        store(step.cosine, i, dot(direction, load_vector(step.normal, i)))
        # From the other half of the bits, so that the two chances share only their least ones.
        bits = load(step.bits, i)
        store(step.chance, i, unit_interval(word(bits << u32(16)) | word(bits >> u32(16))))
    for i in places:
        cover = load(step.ratio, i), load(step.reflectivity, i), load(step.chance, i)
        push, side, is_sent_back = meet_cover(load(step.cosine, i), load(step.state, i), *cover)
        store(step.state, i, where(is_sent_back, -1, 0))
        store(step.outcome, i, where(side == GONE, as_int(load(step.leaving, i)), here))
        store(b.held, i, where(side == GONE, 0, side * load(step.face, i)))
        store_vector(b.direction, i, along(load_vector(b.direction, i), load_vector(step.normal, i), push))


@inline
def _scatter(is_diffuse: Array, b: Any, step: Any, places: Places) -> None:
    _read_surfaces(is_diffuse, step, step.property, places)
    _draw_bits(b, step, places)
    for i in places:
        store_vector(step.vector, i, draw_lambertian(load(step.bits, i)))
    for i in places:
        scatters, held = where(load(step.property, i) > ZERO, load(step.state, i), 0) < 0, load(b.held, i)
        new = lean(load_vector(step.normal, i), load_vector(step.vector, i))
        store_vector(b.direction, i, either(scatters, new, load_vector(b.direction, i)))
        store(b.held, i, where(scatters, at_most(held, 0), held))


@inline
def take_step(optics: Optics, c: u32, b: Any, step: Any, places: Places) -> None:
    """Take the photons of batch `b` through their next faces in cell `c`. `step` gets their distances and outcomes."""
    medium, surfaces, here = optics.media[c], optics.surfaces[c], IN_CELL - int(c)
    fly(optics, c, b, step, places)
    find_normals(optics, c, b, step, places)
    find_surfaces(optics, c, b, step, places)
    _read_surfaces(surfaces[INDEX_RATIO], step, step.ratio, places)
    _read_surfaces(surfaces[REFLECTIVITY], step, step.reflectivity, places)
    _read_surfaces(surfaces[OUTCOME], step, step.leaving, places)
    if medium.is_plain:
        _meet_plain_faces(here, b, step, places)
    else:
        if medium.is_rough:
            _draw_facets(surfaces[ROUGHNESS], b, step, places)
        _meet_surfaces(here, step.vector if medium.is_rough else step.normal, b, step, places)
        if medium.is_diffuse:
            _scatter(surfaces[IS_DIFFUSE], b, step, places)

    absorption_per_mm = medium.absorption_per_mm
    for i in places:
        distance, bounces = load(step.distance, i), load(b.bounces, i) + 1
        reach = multiply_add(distance, -absorption_per_mm, load(b.reach, i))
        outcome = where((bounces > MOST_BOUNCES) | (distance >= FAR), LOST, load(step.outcome, i))
        store(step.outcome, i, where(reach < ZERO, BULK, outcome))
        store(b.reach, i, reach)
        store(b.bounces, i, bounces)


@inline
def _nearest_sensors(arrays: Array, first: int, array: Whole, count: Real, point: Vector) -> tuple[Real, Real]:
    """Along one side of an array: the sensor's number, and the square of the distance from its middle, in pitches."""
    axis = look_up(arrays[first], array), look_up(arrays[first + 1], array), look_up(arrays[first + 2], array)
    place = dot(axis, point) + look_up(arrays[first + 3], array)
    number = floor(at_most(at_least(place, ZERO), count - ONE))
    offset = place - number - HALF
    return number, offset * offset


@inline
def _meet_dead_area(reflectivity: Real, here: int, b: Any, step: Any, i: u32) -> None:
    """What lies between the sensors may send one photon back."""
    chance = unit_interval(bits_at(place_ahead(b.place[i], u32(1))))
    b.place[i] = place_ahead(b.place[i], u32(2))
    if chance < reflectivity:
        normal = step.normal[0, i], step.normal[1, i], step.normal[2, i]
        b.direction[0, i], b.direction[1, i], b.direction[2, i] = lean(normal, draw_lambertian(bits_at(b.place[i])))
        step.outcome[i], b.held[i] = here, -step.face[i]


@inline
def land(optics: Optics, c: u32, b: Any, step: Any, count: int, places: Places) -> None:
    """Settle the outcomes of the `count` photons in `step.chosen`, which have entered the coupling layer."""
    sensor, arrays, array_at, chosen = optics.sensor[0], optics.arrays, optics.array_at[c], step.chosen
    coupling_mm, most = sensor.coupling_mm, sensor.half_active * sensor.half_active
    for k in places:
        point, direction = gather_vector(b.point, chosen, k), gather_vector(b.direction, chosen, k)
        store_vector(step.vector, k, along(point, direction, coupling_mm / gather(step.cosine, chosen, k)))
        store(step.surface, k, look_up(array_at, gather(step.face, chosen, k)))
    for k in places:
        point, array = load_vector(step.vector, k), load(step.surface, k)
        count_v = look_up(arrays[COUNT_V], array)
        along_u, from_u = _nearest_sensors(arrays, U, array, look_up(arrays[COUNT_U], array), point)
        along_v, from_v = _nearest_sensors(arrays, V, array, count_v, point)
        place = as_int(multiply_add(along_u, count_v, along_v) + look_up(arrays[FIRST_PLACE], array))
        square = from_u + from_v if sensor.is_round else at_least(from_u, from_v)
        store(step.state, k, where(square <= most, place, 0))
    for k in range(u32(count)):
        step.outcome[u32(chosen[k])] = optics.columns[u32(step.state[k])]
    for k in range(u32(count) if sensor.dead_reflectivity > ZERO else u32(0)):
        if step.outcome[u32(chosen[k])] == GAP:
            _meet_dead_area(sensor.dead_reflectivity, IN_CELL - int(c), b, step, u32(chosen[k]))
