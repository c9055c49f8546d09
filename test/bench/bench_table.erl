%% Results as tables, for the terminal and the manual.
%% Units are `per_second', `seconds', `bytes', `times', `share' and `count'.
-module(bench_table).

-export([text/1, markdown/2, rows/1, figure/2]).

-define(SLOWEST, 15).

text(Results) ->
    {Rows, Notes} = footnotes(rows(Results)),
    Times = [[Name, $\s, figure(seconds, Seconds)] || #{name := Name, seconds := Seconds} <- Results],
    [
        [io_lib:format("~n~b rows; ~ts~n", [Count, On]) || [#{rows := Count, machine := On} | _] <- [Results]],
        [[$\n, columns(Lines)] || Kind <- [ratios, bounds, calls], [_, _ | _] = Lines <- [lines(Kind, Rows)]],
        [Notes, "\nTook: ", lists:join(", ", Times), $\n]
    ].

markdown(Kind, Results) ->
    {Rows, Notes} = footnotes([Row || Row <- rows(Results), kind(Row) =:= Kind]),
    Line = fun(Cells) -> ["| ", lists:join(" | ", Cells), " |\n"] end,
    [Head | Body] = lines(Kind, Rows),
    [Line(Head), $|, ["---|" || _ <- Head], $\n, lists:map(Line, Body), Notes].

footnotes(Rows) ->
    Notes = [{Note, integer_to_list(N)} || {N, Note} <- lists:enumerate(lists:uniq([N || #{note := N} <- Rows]))],
    Mark = fun
        (#{label := Label, note := Note} = Row) -> Row#{label := [Label, " (", proplists:get_value(Note, Notes), ")"]};
        (Row) -> Row
    end,
    {lists:map(Mark, Rows), [[$\n || Notes =/= []] | [[Number, ". ", Note, $\n] || {Note, Number} <- Notes]]}.

rows(Results) ->
    [Row#{unit := binary_to_atom(Unit)} || #{table := Table} <- Results, #{unit := Unit} = Row <- Table].

kind(#{ratios := _}) -> ratios;
kind(#{baseline := _}) -> calls;
kind(#{}) -> bounds.

lines(Kind, Rows) ->
    cells(Kind, [Row || Row <- Rows, kind(Row) =:= Kind]).

cells(ratios, Rows) ->
    [["Workload", "Sexton", "Peer", "Ahead by", "Spread", "Goal"] | lists:map(fun ratio/1, Rows)];
cells(bounds, Rows) ->
    [["What", "Sexton", "Spread", "Goal"] | lists:map(fun bound/1, Rows)];
cells(calls, Rows) ->
    Ranked = lists:reverse(lists:sort([{Time / Base, Row} || #{median := Time, baseline := Base} = Row <- Rows])),
    [
        ["Call", "Takes", "Its work should take", "Slower by"]
        | [
            [Label, figure(seconds, Time), figure(seconds, Base), figure(times, Excess)]
         || {Excess, #{label := Label, median := Time, baseline := Base}} <- lists:sublist(Ranked, ?SLOWEST)
        ]
    ].

ratio(#{label := Label, unit := Unit, median := Ours, peer := Peer, peer_median := Theirs, ratio := Ratio} = Row) ->
    Goal = [goal(times, Target, Ratio >= Target) || #{target := Target} <- [Row]],
    Spread = spread(times, map_get(ratios, Row)),
    [Label, figure(Unit, Ours), [Peer, $\s, figure(Unit, Theirs)], figure(times, Ratio), Spread, Goal].

bound(#{label := Label, unit := Unit, median := Median, figures := Figures} = Row) ->
    Within = fun(Limit) when Unit =:= per_second -> Median >= Limit; (Limit) -> Median =< Limit end,
    Goal = [goal(Unit, Limit, Within(Limit)) || #{limit := Limit} <- [Row]],
    [Label, figure(Unit, Median), spread(Unit, Figures), Goal].

goal(Unit, Goal, true) -> [figure(Unit, Goal), ", met"];
goal(Unit, Goal, false) -> [figure(Unit, Goal), ", MISSED"].

spread(_Unit, [_]) -> "one trial";
spread(Unit, Figures) -> [figure(Unit, lists:min(Figures)), " to ", figure(Unit, lists:max(Figures))].

figure(per_second, Rate) -> scaled(Rate, [{1.0e6, "M/s"}, {1.0e3, "k/s"}, {1, "/s"}]);
figure(seconds, Time) -> scaled(Time, [{1, " s"}, {1.0e-3, " ms"}, {1.0e-6, " µs"}, {1.0e-9, " ns"}]);
figure(bytes, Bytes) -> scaled(Bytes, [{1.0e6, " MB"}, {1.0e3, " kB"}, {1, " B"}]);
figure(count, Count) -> re:replace(integer_to_list(Count), "\\B(?=(\\d{3})+$)", ",", [global, {return, list}]);
figure(share, Share) -> digits(Share * 100) ++ " %";
figure(times, Ratio) -> digits(Ratio) ++ "×".

scaled(Amount, [{Scale, _} | [_ | _] = Smaller]) when Amount < Scale -> scaled(Amount, Smaller);
scaled(Amount, [{Scale, Suffix} | _]) -> digits(Amount / Scale) ++ Suffix.

digits(Number) when Number == round(Number); Number >= 100 -> integer_to_list(round(Number));
digits(Number) when Number >= 10 -> float_to_list(Number, [{decimals, 1}]);
digits(Number) -> float_to_list(Number, [{decimals, 2}, compact]).

columns(Lines) ->
    Widths = [lists:max([string:length(lists:nth(N, Line)) || Line <- Lines]) || N <- lists:seq(1, length(hd(Lines)))],
    Pad = fun(Cell, Width) -> string:pad(Cell, Width + 2) end,
    [[string:trim(lists:zipwith(Pad, Line, Widths), trailing), $\n] || Line <- Lines].
