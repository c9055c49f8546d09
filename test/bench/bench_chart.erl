%% The README's chart, as SVG: a bar for each ratio, on a logarithmic scale, to the left of 1× where Sexton loses.
-module(bench_chart).

-export([svg/2]).

-define(WIDTH, 820).
-define(LEFT, 330).
-define(RIGHT, 760).
-define(TOP, 44).
-define(PITCH, 24).

svg(Title, Rows) ->
    Powers = [math:log10(Ratio) || #{ratio := Ratio} <- Rows],
    {Least, Most} = {lists:min([0 | Powers]) - 0.05, lists:max([1 | Powers])},
    X = fun(Ratio) -> round(?LEFT + (?RIGHT - ?LEFT) * (math:log10(Ratio) - Least) / (Most - Least)) end,
    Bottom = ?TOP + ?PITCH * length(Rows),
    Size = [{width, ?WIDTH}, {height, Bottom + 30}],
    Font = [{"font-family", "sans-serif"}, {"font-size", 13}, {fill, "#1f2328"}],
    tag(svg, [{xmlns, "http://www.w3.org/2000/svg"} | Size ++ Font], [
        $\n,
        tag(rect, [{fill, white} | Size], []),
        tag(text, [{x, 12}, {y, 24}, {"font-weight", bold}], Title),
        [grid_line(X, round(math:pow(10, Power)), Bottom) || Power <- lists:seq(0, floor(Most))],
        [bar(X, ?TOP + ?PITCH * (N - 1), Row) || {N, Row} <- lists:enumerate(Rows)]
    ]).

grid_line(X, Ratio, Bottom) ->
    [
        tag(rect, [{x, X(Ratio)}, {y, ?TOP - 4}, {width, 1}, {height, Bottom - ?TOP + 4}, {fill, "#d0d7de"}], []),
        tag(text, [{x, X(Ratio)}, {y, Bottom + 18}, {"text-anchor", middle}], bench_table:figure(times, Ratio))
    ].

bar(X, Y, #{label := Label, ratio := Ratio}) ->
    [From, To] = lists:sort([X(1), X(Ratio)]),
    Colour = if Ratio >= 1 -> "#2f6f9f"; true -> "#c2571a" end,
    Text = re:replace(string:replace(Label, "`", "", all), ">", "\\&gt;", [global, unicode]),
    [
        tag(text, [{x, ?LEFT - 10}, {y, Y + 13}, {"text-anchor", 'end'}], Text),
        tag(rect, [{x, From}, {y, Y}, {width, max(1, To - From)}, {height, 17}, {fill, Colour}], []),
        tag(text, [{x, To + 6}, {y, Y + 13}], bench_table:figure(times, Ratio))
    ].

tag(Name, Attributes, Content) ->
    Written = [lists:concat([" ", Key, "=\"", Value, "\""]) || {Key, Value} <- Attributes],
    [$<, atom_to_list(Name), Written, $>, Content, "</", atom_to_list(Name), ">\n"].
