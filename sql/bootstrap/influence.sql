-- The estimates and influence values of the smooth statistics. udfs/bootstrap/influence.py is their compiled form.
-- stat is mean, sum, fixed_sum (a sum of a fixed number of units), sd, ratio, corr or diff.
--
-- A unit is a row or a cluster: STRUCT(size, x, y, xx, xy, yy), its number of rows, its means, and the sums of products
-- of the deviations within it. For diff, y is 1 in treated rows and 0 in the others.

-- Clamped to the range, so that the mean of equal values is exactly that value.
CREATE OR REPLACE MACRO _bq_blb_clamp_mean(total, count, minimum, maximum) AS
    least(greatest(total / nullif(count, 0), minimum), maximum);

-- Adds means and scales to a STRUCT(n, unit_count, total_x, total_y, min_x, max_x, min_y, max_y).
-- Dividing by the scales keeps high powers from overflowing.
CREATE OR REPLACE MACRO _bq_blb_add_means(stat, totals) AS
    struct_insert(
        totals,
        mean_x := _bq_blb_clamp_mean(totals['total_x'], totals['n'], totals['min_x'], totals['max_x']),
        mean_y := _bq_blb_clamp_mean(totals['total_y'], totals['n'], totals['min_y'], totals['max_y']),
        scale_x := coalesce(nullif(greatest(-totals['min_x'], totals['max_x']), 0), 1e0),
        scale_y := CASE WHEN stat = 'corr' THEN coalesce(nullif(greatest(-totals['min_y'], totals['max_y']), 0), 1e0)
            ELSE 1e0 END
    );

-- A unit's sums of the deviations from the group's means, and of their products, divided by the scales.
CREATE OR REPLACE MACRO _bq_blb_center_unit(unit, totals) AS
    {
        'size': unit['size'], 'total_x': unit['size'] * unit['x'], 'total_y': unit['size'] * unit['y'],
        'x': unit['size'] * ((unit['x'] - totals['mean_x']) / totals['scale_x']),
        'y': unit['size'] * ((unit['y'] - totals['mean_y']) / totals['scale_y']),
        'xx': unit['xx'] / totals['scale_x'] / totals['scale_x'],
        'xy': unit['xy'] / totals['scale_x'] / totals['scale_y'],
        'yy': unit['yy'] / totals['scale_y'] / totals['scale_y']
    };

-- A centered unit's sum of products of two deviations; first and second are 'x' or 'y', and product names both.
CREATE OR REPLACE MACRO _bq_blb_sum_products(unit, first, second, product) AS
    unit[first] * unit[second] / unit['size'] + unit[product];

-- totals also has xx, xy and yy, the group's sums of _bq_blb_sum_products.
CREATE OR REPLACE MACRO _bq_blb_compute_estimate(stat, totals) AS
    CASE stat
        WHEN 'mean' THEN totals['mean_x']
        WHEN 'sd' THEN totals['scale_x'] * sqrt(abs(totals['xx']) / nullif(totals['n'] - 1, 0))
        WHEN 'ratio' THEN totals['total_x'] / nullif(totals['total_y'], 0)
        WHEN 'corr' THEN least(greatest(totals['xy'] / sqrt(abs(totals['xx'] * totals['yy'])), -1e0), 1e0)
            + CASE WHEN totals['xx'] * totals['yy'] > 0 THEN 0e0 END
        WHEN 'diff' THEN totals['scale_x'] * totals['xy'] / nullif(totals['yy'], 0)
        ELSE totals['total_x']
    END;

-- A unit with this fraction of the rows pulls the estimate towards itself, which hides that much of its influence.
-- The factor undoes that, and is 1 for equal units.
CREATE OR REPLACE MACRO _bq_blb_compute_leverage_factor(fraction, unit_count) AS
    (1e0 - least(1e0 / unit_count, 0.99e0)) / (1e0 - least(fraction, 0.99e0));

-- STRUCT(first, second, remainder, factor) of a centered unit. first and second are the linear components whose tails
-- are fitted, NULL where there is none. remainder is the influence value of sd and corr, and the shift of that of sum.
CREATE OR REPLACE MACRO _bq_blb_compute_terms(stat, unit, totals) AS
    {
        'first': CASE
            WHEN stat IN ('mean', 'sd', 'corr') THEN unit['x']
            WHEN stat != 'diff' THEN (unit['total_x'] - totals['total_x'] / totals['unit_count']) / totals['scale_x']
                * CASE WHEN totals['total_y'] < 0 THEN -1e0 ELSE 1e0 END
            WHEN unit['total_y'] > 0.5e0 THEN (
                _bq_blb_sum_products(unit, 'x', 'y', 'xy') + totals['mean_y'] * unit['x']
                - unit['total_y'] * totals['xy'] / totals['total_y']
            ) / totals['total_y']
        END,
        'second': CASE
            WHEN stat = 'corr' THEN unit['y']
            WHEN stat = 'ratio' THEN (totals['total_y'] / totals['unit_count'] - unit['total_y'])
                / abs(totals['total_y'])
                * (totals['total_x'] / totals['scale_x'])
            WHEN stat = 'diff' AND unit['size'] - unit['total_y'] > 0.5e0 THEN (
                _bq_blb_sum_products(unit, 'x', 'y', 'xy') - (1e0 - totals['mean_y']) * unit['x']
                - (unit['size'] - unit['total_y']) * totals['xy'] / (totals['n'] - totals['total_y'])
            ) / (totals['n'] - totals['total_y'])
        END,
        'remainder': CASE stat
            WHEN 'sum' THEN totals['total_x'] / totals['unit_count'] / totals['scale_x']
            WHEN 'sd' THEN _bq_blb_sum_products(unit, 'x', 'x', 'xx') / totals['xx'] - unit['size'] / totals['n']
            WHEN 'corr' THEN (
                _bq_blb_sum_products(unit, 'x', 'y', 'xy') - totals['xy'] / 2e0 * (
                    _bq_blb_sum_products(unit, 'x', 'x', 'xx') / totals['xx']
                        + _bq_blb_sum_products(unit, 'y', 'y', 'yy') / totals['yy']
                )
            ) / sqrt(abs(totals['xx'] * totals['yy']))
            ELSE 0e0
        END,
        'factor': CASE WHEN stat IN ('sum', 'fixed_sum') THEN 1e0 ELSE _bq_blb_compute_leverage_factor(
            CASE WHEN stat = 'diff'
                THEN greatest(unit['total_y'] / totals['total_y'],
                    (unit['size'] - unit['total_y']) / (totals['n'] - totals['total_y']))
                ELSE unit['size'] / totals['n']
            END,
            totals['unit_count']
        ) END
    };

-- A unit's influence value, from _bq_blb_compute_terms.
CREATE OR REPLACE MACRO _bq_blb_compute_influence(stat, terms) AS
    terms['factor'] * (terms['remainder']
        + CASE WHEN stat IN ('sd', 'corr') THEN 0e0
            ELSE coalesce(terms['first'], 0e0) + coalesce(terms['second'], 0e0) END);

-- The summary that interval.sql describes. fits has those of the influence values and of the two components.
CREATE OR REPLACE MACRO _bq_blb_build_summary(stat, totals, fits, scores) AS
    {
        'n': totals['n'], 'unit_count': totals['unit_count'],
        'is_finite': isfinite(totals['total_x'] + totals['total_y'])::INTEGER,
        'estimate': totals['estimate'],
        'std_error': sqrt(
            fits[1]['squares'] / CASE WHEN stat = 'sum' THEN 1e0 ELSE 1e0 - 1e0 / totals['unit_count'] END
        ) * CASE stat
            WHEN 'mean' THEN totals['scale_x'] / totals['n']
            WHEN 'sd' THEN totals['estimate'] / 2e0
            WHEN 'ratio' THEN totals['scale_x'] / abs(totals['total_y'])
            WHEN 'corr' THEN 1e0
            ELSE totals['scale_x']
        END,
        'squares': fits[1]['squares'], 'cubes': fits[1]['cubes'], 'fourths': fits[1]['fourths'],
        'minimum': totals['min_x'], 'maximum': totals['max_x'], 'minimum_y': totals['min_y'],
        'maximum_y': totals['max_y'],
        'first': fits[2],
        'second': CASE WHEN _bq_blb_is_pair(stat) THEN fits[3] END,
        'lower_score': scores['lower_score'], 'upper_score': scores['upper_score']
    };

CREATE OR REPLACE MACRO _bq_blb_no_scores() AS {'lower_score': NULL::DOUBLE, 'upper_score': NULL::DOUBLE};
