-- Fits a text classifier that routes support tickets to teams. Run from the repository's root:
--   bayesql run examples/tickets --db tickets.duckdb
-- The tickets are made up for this example, and model-labelled. Those with no team are still to be routed.
CREATE OR REPLACE TABLE tickets AS FROM read_data('examples/tickets/tickets.csv');

-- Rows with no label are skipped. features := [] keeps id out of the model.
CREATE OR REPLACE TABLE router AS FROM nb_fit('tickets', 'team', features := [], text := ['message']);

-- Accuracy on held-out tickets. Thirty folds leave out one ticket at a time.
CREATE OR REPLACE TABLE quality AS
FROM nb_cross_validate('tickets', 'team', features := [], text := ['message'], folds := 30);

FROM quality;
