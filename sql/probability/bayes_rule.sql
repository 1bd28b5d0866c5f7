-- Bayes' rule for one hypothesis.

CREATE OR REPLACE MACRO _bq_bayes_rule_formula(prior, if_true, if_false) AS
    _bq_check_probability('bayes_rule', 'prior', prior) * _bq_check_non_negative('bayes_rule', 'likelihood', if_true)
    / nullif(prior * if_true + (1 - prior) * _bq_check_non_negative('bayes_rule', 'likelihood_otherwise', if_false), 0);

CREATE OR REPLACE MACRO _bq_bayes_rule(prior, if_true, if_false) AS
    list_transform(
        [{'prior': prior, 'if_true': if_true, 'if_false': if_false}],
        lambda _rule: _bq_bayes_rule_formula(_rule['prior'], _rule['if_true'], _rule['if_false'])
    )[1];

CREATE OR REPLACE TEMP MACRO _bq_bayes_rule(prior, if_true, if_false) AS
    invoke(lambda _prior, _true, _false: _bq_bayes_rule_formula(_prior, _true, _false), prior, if_true, if_false);

-- Probability of a hypothesis after one piece of evidence.
-- likelihood is the probability, or density, of the evidence if the hypothesis is true; likelihood_otherwise is
-- the same if it is false.
-- Returns: DOUBLE; NULL where the evidence is impossible either way.
-- Example: SELECT bayes_rule(0.01, 0.9, 0.05)
CREATE OR REPLACE MACRO bayes_rule(prior, likelihood, likelihood_otherwise) AS
    _bq_bayes_rule(_bq_double(prior), likelihood::DOUBLE, likelihood_otherwise::DOUBLE);
