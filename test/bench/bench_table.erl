%% Prints the rows that the suites reported. Units are `per_second', `seconds', `bytes' and `times'.
-module(bench_table).

-export([print/4, figure/2]).

print(Reported, Rows, Trials, Seconds) ->
    Notes = lists:uniq([Note || #{note := Note} <- Reported]),
    Marks = maps:from_list([{Note, ["[", integer_to_list(N), "]"]} || {N, Note} <- lists:enumerate(Notes)]),
    Label = fun(#{label := Text} = Row) -> [Text, $\s, maps:get(maps:get(note, Row, none), Marks, "")] end,
    Ratios = [[Label(Row) | ratio(Row)] || #{ratios := _} = Row <- Reported],
    Bounds = [[Label(Row) | bound(Row)] || #{figures := _} = Row <- Reported],
    io:format("~n~b rows; median of ~b trials; OTP ~s on ~b cores; took ~s~n", [
        Rows, Trials, erlang:system_info(otp_release), erlang:system_info(schedulers_online), figure(seconds, Seconds)
    ]),
    io:put_chars(columns(
        section(["workload", "Sexton", "peer", "ahead by", "spread", "target", ""], Ratios) ++
            section(["bound", "Sexton", "", "", "spread", "limit", ""], Bounds)
    )),
    io:put_chars([$\n | [[map_get(Note, Marks), $\s, Note, $\n] || Note <- Notes]]).

section(_Head, []) -> [];
section(Head, Lines) -> [["" || _ <- Head], Head | Lines].

ratio(#{unit := Unit, peer := Peer, ours := Ours, theirs := Theirs, ratios := Ratios} = Row) ->
    [median(Unit, Ours), [Peer, $\s, median(Unit, Theirs)], median(times, Ratios), spread(times, Ratios)] ++
        case Row of
            #{target := Target} -> [figure(times, Target), verdict(bench_timing:median(Ratios) >= Target)];
            _ -> ["", ""]
        end.

bound(#{unit := Unit, figures := Figures} = Row) ->
    [median(Unit, Figures), "", "", spread(Unit, Figures)] ++
        case Row of
            #{limit := Limit} -> [figure(Unit, Limit), verdict(bench_timing:median(Figures) =< Limit)];
            _ -> ["", ""]
        end.

verdict(true) -> "met";
verdict(false) -> "MISSED".

median(Unit, Figures) ->
    figure(Unit, bench_timing:median(Figures)).

spread(Unit, Figures) ->
    [figure(Unit, lists:min(Figures)), " - ", figure(Unit, lists:max(Figures))].

figure(per_second, Rate) -> scaled(Rate, [{1.0e6, "M/s"}, {1.0e3, "k/s"}, {1, "/s"}]);
figure(seconds, Time) -> scaled(Time, [{1, " s"}, {1.0e-3, " ms"}, {1.0e-6, " us"}, {1.0e-9, " ns"}]);
figure(bytes, Bytes) -> scaled(Bytes, [{1.0e6, " MB"}, {1.0e3, " kB"}, {1, " B"}]);
figure(times, Ratio) -> [digits(Ratio), "x"].

scaled(Amount, [{Scale, _} | [_ | _] = Smaller]) when Amount < Scale -> scaled(Amount, Smaller);
scaled(Amount, [{Scale, Suffix} | _]) -> [digits(Amount / Scale), Suffix].

digits(Number) when is_integer(Number); Number >= 100 -> integer_to_list(round(Number));
digits(Number) when Number >= 10 -> float_to_list(Number, [{decimals, 1}]);
digits(Number) -> float_to_list(Number, [{decimals, 2}]).

columns(Lines) ->
    Width = fun(N) -> lists:max([string:length(lists:nth(N, Line)) || Line <- Lines]) end,
    Pad = fun({N, Cell}) -> string:pad(Cell, Width(N) + 2) end,
    [[string:trim(lists:map(Pad, lists:enumerate(Line)), trailing), $\n] || Line <- Lines].
