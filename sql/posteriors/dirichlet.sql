-- Shares: the Dirichlet posterior of a categorical outcome.

CREATE OR REPLACE MACRO _bq_check_prior_counts(caller, counts, length, plural_noun) AS
    _bq_check(
        caller, counts::DOUBLE[],
        len(counts::DOUBLE[]) = length
            AND len(list_filter(counts::DOUBLE[], lambda _count: (_count >= 0 AND _count < 1e15) IS NOT TRUE)) = 0,
        'prior_counts must list a count of 0 or more for each of the ' || length || ' ' || plural_noun
    );

-- The default prior count of each category: 1, but 5 in all, so that many categories do not outweigh the data.
CREATE OR REPLACE MACRO _bq_compute_default_alpha(category_count) AS least(1e0, 5e0 / greatest(category_count, 1));

CREATE OR REPLACE MACRO _bq_dirichlet_reduce(category) AS histogram(category);

-- Sorting puts the entries of each category in one run, whose counts are then summed.
CREATE OR REPLACE MACRO _bq_dirichlet_merge(state) AS
    [list_sort(flatten(list(map_entries(state))), 'ASC')].list_transform(lambda _entries: {
        'entries': _entries,
        'ends': list_filter(
            range(1, len(_entries) + 1), lambda _i: _entries[_i]['key'] IS DISTINCT FROM _entries[_i + 1]['key']
        )
    }).list_transform(lambda _runs: map_from_entries(list_transform(_runs['ends'], lambda _end, _run: {
        'key': _runs['entries'][_end]['key'],
        'value': list_sum(list_transform(
            range(_end, coalesce(_runs['ends'][_run - 1], 0), -1), lambda _i: _runs['entries'][_i]['value']
        ))::UBIGINT
    })))[1];

-- state is a MAP from each category that occurs to its count.
CREATE OR REPLACE MACRO _bq_dirichlet_finish(state, categories, prior_alpha, prior_counts, level) AS
    [{
        'counts': state,
        'listed': _bq_check(
            'dirichlet_posterior', categories, list_unique(categories) = len(categories),
            'categories must name each category once, with no NULL'
        ),
        'prior_alpha': _bq_check_positive('dirichlet_posterior', 'prior_alpha', prior_alpha),
        'prior_counts':
            _bq_check_prior_counts('dirichlet_posterior', prior_counts, coalesce(len(categories), 0), 'categories'),
        'level': _bq_check_level('dirichlet_posterior', level)
    }].list_transform(lambda _input: struct_insert(
        _input,
        names := CASE WHEN cardinality(_input['counts']) > 10000
            THEN _bq_raise(
                'dirichlet_posterior: a group may have at most 10,000 categories; got ' || cardinality(_input['counts'])
                || '. Merge the rare ones, or use beta_update on counts.'
            )
            ELSE list_concat(_input['listed'], list_sort(
                list_filter(map_keys(_input['counts']), lambda _key: list_position(_input['listed'], _key) IS NULL),
                'ASC'
            ))
        END,
        keys := map_keys(_input['counts']),
        key_counts := map_values(_input['counts']),
        n := coalesce(list_sum(map_values(_input['counts'])), 0)::BIGINT
    )).list_transform(lambda _input: struct_insert(
        _input, alpha := coalesce(_input['prior_alpha'], _bq_compute_default_alpha(len(_input['names'])))
    )).list_transform(lambda _group: list_transform(_group['names'], lambda _category, _index: {
        'category': _category,
        'count': coalesce(_group['key_counts'][list_position(_group['keys'], _category)], 0)::BIGINT,
        'prior': _group['alpha'] + coalesce(_group['prior_counts'][_index], 0e0),
        -- A default prior count near 0 would make a rare category's interval too narrow, so its bounds use Jeffreys'.
        'extra_count': CASE WHEN _group['prior_alpha'] IS NULL THEN greatest(0.5e0 - _group['alpha'], 0e0) ELSE 0e0 END,
        'n': _group['n'],
        'total': _group['n'] + _group['alpha'] * len(_group['names']) + coalesce(list_sum(_group['prior_counts']), 0e0),
        'is_only': len(_group['names']) = 1,
        'level': _group['level']
    }))[1].list_transform(lambda _share: struct_insert(
        -- One category against the rest is a Beta.
        _share,
        alpha := _share['count'] + _share['prior'],
        beta := CASE WHEN NOT _share['is_only'] THEN _share['total'] - _share['count'] - _share['prior'] END
    )).list_transform(lambda _share: struct_insert(
        _share, bounds := _bq_beta_interval(_share['alpha'] + _share['extra_count'], _share['beta'], _share['level'])
    )).list_transform(lambda _share: {
        'category': _share['category'],
        'estimate': _share['alpha'] / _share['total'],
        'sd': sqrt(_share['alpha'] * _share['beta'] / (_share['total'] + 1e0)) / _share['total'],
        'lower': _share['bounds']['lower'],
        'upper': _share['bounds']['upper'],
        'n': _share['n'],
        'count': _share['count'],
        'alpha': _share['alpha'],
        'note': CASE
            WHEN _share['is_only'] THEN 'the only category seen: list the others in categories'
            WHEN _share['n'] = 0 THEN 'no data: this is the prior'
        END
    });

-- The Dirichlet posterior of the share of each category, with credible intervals.
-- NULLs are skipped. categories lists values that are possible even if a group has none; they come first, and any
-- others follow in sorted order. The prior gives each category prior_alpha (1 is uniform, 0.5 is Jeffreys') plus its
-- entry in prior_counts, a list of earlier counts in the order of categories. prior_alpha defaults to 1, or with more
-- than 5 categories to 5 / their number. A group may have 10,000 categories.
-- Kind: aggregate
-- Returns: a list with a STRUCT for each category: category, estimate (the posterior mean), sd, lower and upper
--   (equal tails), n (rows in the group), count (rows in the category), alpha (of the posterior), note.
-- Example: SELECT island, unnest(shares, recursive := true) FROM (
--       SELECT island, dirichlet_posterior(species, categories := ['Adelie', 'Chinstrap', 'Gentoo']) AS shares
--       FROM penguins GROUP BY island
--   )
-- Stages:
--   reduce _bq_dirichlet_reduce
--   merge _bq_dirichlet_merge
--   finish _bq_dirichlet_finish
CREATE OR REPLACE MACRO dirichlet_posterior(
    category, categories := [], prior_alpha := NULL, prior_counts := NULL, level := 0.95
) AS
    _bq_dirichlet_finish(histogram(category), categories, prior_alpha, prior_counts, level);
