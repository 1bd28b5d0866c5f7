-- Points on the Earth, as longitude and latitude in degrees.

-- Kernel: features.neighbors.sum_neighbors -> STRUCT(sum_for_value DOUBLE[], sum_for_null DOUBLE[])

CREATE OR REPLACE MACRO _bq_space_check_latitude(caller, lat) AS
    CASE WHEN abs(lat::DOUBLE) <= 90 THEN lat::DOUBLE WHEN isfinite(lat::DOUBLE) THEN _bq_raise(
        caller || ': latitude must be between -90 and 90; got ' || lat
        || '. Longitude comes first, and both are in degrees.'
    ) END;

CREATE OR REPLACE MACRO _bq_space_check_longitude(caller, lon) AS
    CASE WHEN abs(lon::DOUBLE) <= 360 THEN lon::DOUBLE WHEN isfinite(lon::DOUBLE) THEN _bq_raise(
        caller || ': longitude must be between -360 and 360; got ' || lon || '. Pass degrees.'
    ) END;

CREATE OR REPLACE MACRO _bq_space_keep_if_located(x, other) AS
    CASE WHEN isfinite(x::DOUBLE) AND isfinite(other::DOUBLE) THEN x::DOUBLE END;

-- The smallest and largest longitude and latitude of some points.
-- Points that lack either are skipped. For a region that crosses the 180th meridian, pass longitudes from 0 to 360.
-- Kind: aggregate
-- Returns: STRUCT of west, south, east, north.
-- Example: SELECT unnest(bbox(lon, lat))
--   FROM (VALUES (-74.17, 40.69), (-73.78, 40.64), (-73.87, 40.78)) AS airports(lon, lat)
CREATE OR REPLACE MACRO bbox(lon, lat) AS {
    'west': _bq_space_check_longitude('bbox', min(_bq_space_keep_if_located(lon, lat))),
    'south': _bq_space_check_latitude('bbox', min(_bq_space_keep_if_located(lat, lon))),
    'east': _bq_space_check_longitude('bbox', max(_bq_space_keep_if_located(lon, lat))),
    'north': _bq_space_check_latitude('bbox', max(_bq_space_keep_if_located(lat, lon)))
};

-- The great-circle distance between two points, in kilometres.
-- The Earth is taken as a sphere of its mean radius, 6371.0088 km, which is right to about 0.5%.
-- Returns: DOUBLE; NULL if a coordinate is NULL or not finite.
-- Example: SELECT haversine_km(-73.78, 40.64, -0.45, 51.47)
CREATE OR REPLACE MACRO haversine_km(lon1, lat1, lon2, lat2) AS
    -- Rounding can take the haversine just past 1 at the antipode. least() would hide a NULL.
    2 * 6371.0088 * asin(sqrt((1 - 1e-15) * (
        sin(radians(_bq_space_check_latitude('haversine_km', lat2) - _bq_space_check_latitude('haversine_km',
            lat1)) / 2) ** 2
        + cos(radians(_bq_space_check_latitude('haversine_km', lat1)))
        * cos(radians(_bq_space_check_latitude('haversine_km', lat2)))
        * sin(radians(_bq_space_check_longitude('haversine_km', lon2) - _bq_space_check_longitude('haversine_km',
            lon1)) / 2) ** 2
    )));

-- The mean of a value over the k nearest other rows of the group, by great-circle distance.
-- Rows that tie for the kth distance are weighted equally. A row whose value is NULL is no row's neighbour but gets a
-- mean of its
-- own, so this also fills gaps.
-- Returns: the rows, plus neighbor_mean and note. The mean is NULL without a location or k neighbours.
-- Example: WITH homes AS (
--     FROM (VALUES (0, 50, 100), (1, 50, 200), (3, 50, 600), (9, 50, NULL)) AS sold(lon, lat, price)
--   )
--   FROM spatial_lag('homes', 'price', 'lon', 'lat', 2)
CREATE OR REPLACE MACRO spatial_lag(source, value, lon, lat, k, group_by := [], prefix := '') AS TABLE
    WITH _bq_space_rows AS MATERIALIZED (
        SELECT
            *, _bq_to_finite(_bq_value) AS _bq_x,
                _bq_space_check_latitude('spatial_lag', _bq_lat) AS _bq_latitude,
            -- Equal locations get equal coordinates.
            (_bq_space_check_longitude('spatial_lag', _bq_lon) - 360 * floor((_bq_lon::DOUBLE + 180) / 360))
                * CASE WHEN isfinite(_bq_lat::DOUBLE) THEN (abs(_bq_lat::DOUBLE) < 90)::INTEGER END AS _bq_longitude
        FROM query(_bq_rows_sql(
            'spatial_lag', source, group_by,
            _bq_features_check_roles('spatial_lag', MAP {'value': value, 'lon': lon, 'lat': lat})
        ))
        WHERE _bq_features_check_number('spatial_lag', 'value', value, typeof(_bq_value))
            AND _bq_features_check_number('spatial_lag', 'lon', lon, typeof(_bq_lon))
            AND _bq_features_check_number('spatial_lag', 'lat', lat, typeof(_bq_lat))
            AND _bq_check_integer('spatial_lag', 'k', k, 1, 1000) > 0
    ),
    _bq_space_totals AS MATERIALIZED (
        SELECT
            _bq_key, _bq_longitude, _bq_latitude, count(_bq_x)::DOUBLE AS _bq_n, coalesce(sum(_bq_x), 0) AS _bq_sum,
            sum(abs(_bq_x)) AS _bq_sum_abs, max(abs(_bq_x)) AS _bq_max_abs
        FROM _bq_space_rows WHERE _bq_longitude IS NOT NULL GROUP BY ALL
    ),
    -- Subtracting a value from a sum that it dominates would cancel the others, so those are summed without it.
    _bq_space_without_largest AS (
        SELECT _bq_row._bq_key, _bq_row._bq_longitude, _bq_row._bq_latitude, _bq_max_abs, sum(_bq_x) AS _bq_rest
        FROM _bq_space_rows AS _bq_row
        JOIN _bq_space_totals AS _bq_location ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_location._bq_key
            AND _bq_row._bq_longitude = _bq_location._bq_longitude AND _bq_row._bq_latitude = _bq_location._bq_latitude
        WHERE _bq_n > 1 AND _bq_max_abs > 0.999 * _bq_sum_abs AND abs(_bq_x) < _bq_max_abs
        GROUP BY ALL
    ),
    _bq_space_locations AS (
        SELECT
            _bq_key, list(_bq_longitude) AS _bq_longitudes, list(_bq_latitude) AS _bq_latitudes,
                list(_bq_n) AS _bq_counts,
            list(_bq_sum) AS _bq_sums
        FROM _bq_space_totals GROUP BY _bq_key
    ),
    _bq_space_searched AS MATERIALIZED (
        SELECT *, _py_features_neighbors_sum_neighbors(
            _bq_longitudes, _bq_latitudes, _bq_counts, _bq_sums, k::BIGINT, current_setting('threads')
        ) AS _bq_neighbor_sums
        FROM _bq_space_locations
    ),
    _bq_space_neighbors AS (
        SELECT
            _bq_key, unnest(_bq_longitudes) AS _bq_longitude, unnest(_bq_latitudes) AS _bq_latitude,
            unnest(_bq_counts) AS _bq_n, unnest(_bq_sums) AS _bq_sum,
            unnest(_bq_neighbor_sums['sum_for_value']) AS _bq_sum_for_value,
                unnest(_bq_neighbor_sums['sum_for_null']) AS _bq_sum_for_null
        FROM _bq_space_searched
    ),
    _bq_space_means AS (
        SELECT _bq_row.*, CASE WHEN _bq_x IS NULL
            THEN (_bq_sum + _bq_sum_for_null) / greatest(_bq_n, k)
            ELSE (CASE WHEN abs(_bq_x) = _bq_max_abs THEN _bq_rest ELSE _bq_sum - _bq_x END + _bq_sum_for_value)
                / greatest(_bq_n - 1, k)
        END AS _bq_mean
        FROM _bq_space_rows AS _bq_row
        LEFT JOIN _bq_space_neighbors AS _bq_location ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_location._bq_key
            AND _bq_row._bq_longitude = _bq_location._bq_longitude AND _bq_row._bq_latitude = _bq_location._bq_latitude
        LEFT JOIN _bq_space_without_largest
            AS _bq_remainder ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_remainder._bq_key
            AND _bq_row._bq_longitude = _bq_remainder._bq_longitude
                AND _bq_row._bq_latitude = _bq_remainder._bq_latitude
    ),
    _bq_space_result AS (
        SELECT *, {
            'neighbor_mean': _bq_mean,
            'note': CASE
                WHEN _bq_longitude IS NULL THEN 'no location'
                WHEN _bq_mean IS NULL THEN 'fewer than k other rows have a value'
            END
        } AS _bq_added
        FROM _bq_space_means
    )
    FROM _bq_per_row('spatial_lag', '_bq_space_result', ['neighbor_mean', 'note'], prefix);
