-- Stored with the data, so that any DuckDB client from 1.4 on can use them. Distances are root-mean-square.

-- The word rotated left by `shift` letters. A negative shift rotates it right.
CREATE OR REPLACE MACRO sax_rotate(word, shift) AS
    substr(word || word, 1 + (shift % length(word) + length(word)) % length(word), length(word));

-- The paper's rotation matrix: every word at every shift, counted in letters.
CREATE OR REPLACE VIEW sax_rotations AS
    SELECT shape_id, shift, sax_rotate(sax_word, shift) AS word
    FROM (SELECT id AS shape_id, sax_word, unnest(range(length(sax_word))) AS shift FROM shapes);

-- The quantiles that divide the standard normal distribution into equiprobable intervals.
CREATE OR REPLACE MACRO sax_breakpoints(alphabet) AS
    CASE alphabet
        WHEN 2 THEN [0]
        WHEN 3 THEN [-0.4307273, 0.4307273]
        WHEN 4 THEN [-0.6744898, 0, 0.6744898]
        WHEN 5 THEN [-0.8416212, -0.2533471, 0.2533471, 0.8416212]
        WHEN 6 THEN [-0.9674216, -0.4307273, 0, 0.4307273, 0.9674216]
        WHEN 7 THEN [-1.0675705, -0.5659488, -0.1800124, 0.1800124, 0.5659488, 1.0675705]
        WHEN 8 THEN [-1.1503494, -0.6744898, -0.3186394, 0, 0.3186394, 0.6744898, 1.1503494]
        WHEN 9 THEN [-1.2206403, -0.7647097, -0.4307273, -0.1397103, 0.1397103, 0.4307273, 0.7647097, 1.2206403]
        WHEN 10 THEN [-1.2815516, -0.8416212, -0.5244005, -0.2533471, 0, 0.2533471, 0.5244005, 0.8416212, 1.2815516]
        WHEN 11 THEN [-1.3351777, -0.9084579, -0.6045853, -0.3487557, -0.1141853, 0.1141853, 0.3487557, 0.6045853,
            0.9084579, 1.3351777]
        WHEN 12 THEN [-1.3829941, -0.9674216, -0.6744898, -0.4307273, -0.2104284, 0, 0.2104284, 0.4307273, 0.6744898,
            0.9674216, 1.3829941]
        WHEN 13 THEN [-1.4260769, -1.0200762, -0.7363159, -0.5024022, -0.2933812, -0.0965586, 0.0965586, 0.2933812,
            0.5024022, 0.7363159, 1.0200762, 1.4260769]
        WHEN 14 THEN [-1.4652338, -1.0675705, -0.7916386, -0.5659488, -0.3661064, -0.1800124, 0, 0.1800124, 0.3661064,
            0.5659488, 0.7916386, 1.0675705, 1.4652338]
        WHEN 15 THEN [-1.5010859, -1.1107716, -0.8416212, -0.6229257, -0.4307273, -0.2533471, -0.0836517, 0.0836517,
            0.2533471, 0.4307273, 0.6229257, 0.8416212, 1.1107716, 1.5010859]
        WHEN 16 THEN [-1.5341205, -1.1503494, -0.8871466, -0.6744898, -0.4887764, -0.3186394, -0.1573107, 0, 0.1573107,
            0.3186394, 0.4887764, 0.6744898, 0.8871466, 1.1503494, 1.5341205]
        WHEN 17 THEN [-1.5647265, -1.1868314, -0.9288995, -0.7215223, -0.5413951, -0.3773919, -0.2230078, -0.0737913,
            0.0737913, 0.2230078, 0.3773919, 0.5413951, 0.7215223, 0.9288995, 1.1868314, 1.5647265]
        WHEN 18 THEN [-1.5932188, -1.2206403, -0.9674216, -0.7647097, -0.5894558, -0.4307273, -0.2822161, -0.1397103, 0,
            0.1397103, 0.2822161, 0.4307273, 0.5894558, 0.7647097, 0.9674216, 1.2206403, 1.5932188]
        WHEN 19 THEN [-1.6198563, -1.2521195, -1.0031480, -0.8045964, -0.6336400, -0.4795057, -0.3360381, -0.1992013,
            -0.0660118, 0.0660118, 0.1992013, 0.3360381, 0.4795057, 0.6336400, 0.8045964, 1.0031480, 1.2521195,
            1.6198563]
        WHEN 20 THEN [-1.6448536, -1.2815516, -1.0364334, -0.8416212, -0.6744898, -0.5244005, -0.3853205, -0.2533471,
            -0.1256613, 0, 0.1256613, 0.2533471, 0.3853205, 0.5244005, 0.6744898, 0.8416212, 1.0364334, 1.2815516,
            1.6448536]
        WHEN 21 THEN [-1.6683912, -1.3091717, -1.0675705, -0.8761428, -0.7124430, -0.5659488, -0.4307273, -0.3029804,
            -0.1800124, -0.0597171, 0.0597171, 0.1800124, 0.3029804, 0.4307273, 0.5659488, 0.7124430, 0.8761428,
            1.0675705, 1.3091717, 1.6683912]
        WHEN 22 THEN [-1.6906216, -1.3351777, -1.0968036, -0.9084579, -0.7478586, -0.6045853, -0.4727891, -0.3487557,
            -0.2298841, -0.1141853, 0, 0.1141853, 0.2298841, 0.3487557, 0.4727891, 0.6045853, 0.7478586, 0.9084579,
            1.0968036, 1.3351777, 1.6906216]
        WHEN 23 THEN [-1.7116753, -1.3597374, -1.1243382, -0.9388143, -0.7810338, -0.6406669, -0.5119362, -0.3911963,
            -0.2759211, -0.1642108, -0.0545189, 0.0545189, 0.1642108, 0.2759211, 0.3911963, 0.5119362, 0.6406669,
            0.7810338, 0.9388143, 1.1243382, 1.3597374, 1.7116753]
        WHEN 24 THEN [-1.7316644, -1.3829941, -1.1503494, -0.9674216, -0.8122178, -0.6744898, -0.5485223, -0.4307273,
            -0.3186394, -0.2104284, -0.1046335, 0, 0.1046335, 0.2104284, 0.3186394, 0.4307273, 0.5485223, 0.6744898,
            0.8122178, 0.9674216, 1.1503494, 1.3829941, 1.7316644]
        WHEN 25 THEN [-1.7506861, -1.4050716, -1.1749868, -0.9944579, -0.8416212, -0.7063026, -0.5828415, -0.4676988,
            -0.3584588, -0.2533471, -0.1509692, -0.0501536, 0.0501536, 0.1509692, 0.2533471, 0.3584588, 0.4676988,
            0.5828415, 0.7063026, 0.8416212, 0.9944579, 1.1749868, 1.4050716, 1.7506861]
        WHEN 26 THEN [-1.7688250, -1.4260769, -1.1983797, -1.0200762, -0.8694238, -0.7363159, -0.6151411, -0.5024022,
            -0.3957253, -0.2933812, -0.1940281, -0.0965586, 0, 0.0965586, 0.1940281, 0.2933812, 0.3957253, 0.5024022,
            0.6151411, 0.7363159, 0.8694238, 1.0200762, 1.1983797, 1.4260769, 1.7688250]
        ELSE error('alphabet must be from 2 to 26')
    END::DOUBLE[];

-- Below, `list_transform([arguments], lambda ...)[1]` evaluates the arguments once, and outside any lambda, where
-- a subquery would be refused.

-- MINDIST between two words, without rotation.
CREATE OR REPLACE MACRO sax_mindist(a, b, alphabet := 4) AS
    list_transform([{'left_value': a, 'right_value': b, 'breakpoints': sax_breakpoints(alphabet)}], lambda _w:
        CASE WHEN length(_w.left_value) != length(_w.right_value) THEN error('sax_mindist needs words of one length') ELSE
            sqrt(list_avg(list_transform(
                list_transform(range(1, length(_w.left_value) + 1), lambda _index:
                    list_sort([ascii(_w.left_value[_index]) - 96, ascii(_w.right_value[_index]) - 96])),
                lambda _pair: CASE
                    WHEN _pair[1] < 1 OR _pair[2] > len(_w.breakpoints) + 1 THEN error('a letter is outside the alphabet')
                    WHEN _pair[2] - _pair[1] < 2 THEN 0
                    ELSE (_w.breakpoints[_pair[2] - 1] - _w.breakpoints[_pair[1]]) ** 2
                END
            )))
        END
    )[1];

-- The distance between two series at their best circular shift.
CREATE OR REPLACE MACRO rotation_distance(a, b) AS
    list_transform([{'left_value': a, 'right_value': b}], lambda _s:
        CASE WHEN len(_s.left_value) != len(_s.right_value) THEN error('the series must have one length') ELSE
            list_min(list_transform(range(len(_s.left_value)), lambda _shift:
                list_distance(_s.left_value, _s.right_value[_shift + 1:] || _s.right_value[:_shift])
            )) / sqrt(len(_s.left_value))
        END
    )[1];

-- The distance that shapedex reports: at the best shift and, unless `mirror := false`, the better reflection.
CREATE OR REPLACE MACRO shape_distance(a, b, mirror := true) AS
    least(rotation_distance(a, b), CASE WHEN mirror THEN rotation_distance(a, b[:-:-1]) END);
