-- A simulated shop tries two new checkout pages on a fifth of its visitors each. The true effects are known:
-- 'one_page' raises conversion from 5% to 6%, and 'upsell' does not change it but sells more expensive plans.

CREATE OR REPLACE TABLE visitors AS
SELECT
    id,
    ['current', 'current', 'current', 'one_page', 'upsell'][1 + id % 5] AS page,
    CASE WHEN uniform_random(0, 1, id, 'device') < 0.6 THEN 'phone' ELSE 'desktop' END AS device
FROM range(200000) AS ids(id);

CREATE OR REPLACE TABLE orders AS
SELECT
    id AS visitor,
    CASE
        WHEN uniform_random(0, 1, id, 'plan') < CASE page WHEN 'upsell' THEN 0.15 ELSE 0.05 END THEN 200
        WHEN uniform_random(0, 1, id, 'plan') < 0.3 THEN 20
        ELSE 5
    END AS price
FROM visitors
WHERE uniform_random(0, 1, id, 'buys') < CASE page WHEN 'one_page' THEN 0.06 ELSE 0.05 END;

-- One row per visitor. Those who bought nothing must count as 0, not NULL.
CREATE OR REPLACE VIEW outcomes AS
SELECT page, device, price IS NOT NULL AS bought, coalesce(price, 0) AS paid
FROM visitors LEFT JOIN orders ON visitor = id;
