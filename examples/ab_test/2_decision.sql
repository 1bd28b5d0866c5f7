-- Plan: the visitors that each arm needs to detect a 20% lift in a conversion of 5%, with two pages on two metrics.
SELECT ab_sample_size(0.05, 0.2, sequential := true, comparisons := 4) AS visitors_per_arm;

-- Monitor and decide. The view can be read every day: decision stays valid.
CREATE OR REPLACE VIEW scorecard AS
FROM ab_scorecard(
    'outcomes', 'page',
    [
        {'name': 'revenue', 'outcome': 'paid', 'model': 'revenue'},
        {'name': 'conversion', 'outcome': 'bought', 'margin': 0.15}
    ],
    control := 'current', allocation := MAP {'current': 3, 'one_page': 1, 'upsell': 1}
);

-- Ship the page that earns most, among those that raise revenue and lose under 15% of conversion.
CREATE OR REPLACE VIEW decision AS
SELECT arm AS page, lift, lift_lower, lift_upper
FROM scorecard
QUALIFY metric = 'revenue' AND decision = 'better'
    AND bool_and(decision IN ('better', 'non_inferior')) OVER (PARTITION BY arm)
ORDER BY estimate DESC
LIMIT 1;

-- Drill down: conversion on each device.
CREATE OR REPLACE VIEW conversion AS
FROM ab_test(
    'outcomes', 'page', 'bought',
    control := 'current', allocation := MAP {'current': 3, 'one_page': 1, 'upsell': 1}, group_by := ['device']
);

FROM decision;
