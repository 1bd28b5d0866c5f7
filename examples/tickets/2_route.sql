-- Route the new tickets, with the word of the largest log odds. Below a probability of 0.8, the team stays NULL.
CREATE OR REPLACE TABLE routed AS
WITH waiting AS (FROM tickets WHERE team IS NULL), scored AS (FROM nb_predict('waiting', 'router'))
SELECT
    id,
    message,
    CASE WHEN predicted_probability > 0.8 THEN predicted END AS team,
    predicted_probability,
    word_contributions[1].word AS strongest_word
FROM nb_explain('scored', 'router')
ORDER BY id;

FROM routed;
