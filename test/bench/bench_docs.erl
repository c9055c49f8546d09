%% `make bench-docs': merges results into the published ones, and rewrites the figures and the chart from them.
%%
%% A page's figures are between `<!-- bench: Kind Suite ... -->' and `<!-- end -->'. Each case's newest result counts.
-module(bench_docs).

-export([main/0]).

-define(PUBLISHED, "docs/benchmarks.json").
-define(PAGES, ["README.md", "docs/benchmarks.md"]).
-define(CHART, "docs/speed.svg").

main() ->
    Files = filelib:wildcard(?PUBLISHED) ++ string:lexemes(os:getenv("RESULTS"), " "),
    Rows = bench:rows(),
    All = [Result || File <- Files, #{rows := Of} = Result <- bench_json:read(File), Of =:= Rows],
    All =/= [] orelse bench:quit("There are no results for ~b rows. Run make bench first.", [Rows]),
    ByDate = lists:sort(fun(#{date := One}, #{date := Other}) -> One =< Other end, All),
    Newest = maps:from_list([{binary_to_atom(Name), Result} || #{name := Name} = Result <- ByDate]),
    Results = [Result || {_, Case} <- bench:cases(), #{Case := Result} <- [Newest]],
    ok = bench_json:write(?PUBLISHED, Results),
    lists:foreach(fun(Page) -> rewrite(Page, Results) end, ?PAGES),
    Charted = [Row || #{peer := <<"mnesia">>, target := _} = Row <- bench_table:rows(Results)],
    Title = ["Sexton's speed as a multiple of mnesia's, at ", bench_table:figure(count, Rows), " rows"],
    write(?CHART, bench_chart:svg(Title, Charted)),
    [io:format("No result for ~s~n", [Case]) || {_, Case} <- bench:cases(), not is_map_key(Case, Newest)],
    halt(0).

rewrite(Page, Results) ->
    {ok, Text} = file:read_file(Page),
    [Before | Blocks] = binary:split(Text, <<"<!-- bench: ">>, [global]),
    write(Page, [Before | [rewrite_block(Block, Results) || Block <- Blocks]]).

rewrite_block(Block, Results) ->
    [Order, Rest] = binary:split(Block, <<" -->\n">>),
    [_, After] = binary:split(Rest, <<"<!-- end -->">>),
    [Kind | Suites] = string:lexemes(Order, " "),
    Chosen = [Result || #{suite := Suite} = Result <- Results, Suites =:= [] orelse lists:member(Suite, Suites)],
    ["<!-- bench: ", Order, " -->\n", figures(binary_to_atom(Kind), Chosen), "<!-- end -->", After].

figures(setting, Results) ->
    ["Measured at ", setting(Results), ".\n"];
figures(chart, _Results) ->
    ["![Sexton's speed against mnesia's, by workload](", ?CHART, ")\n\n"];
figures(headlines, Results) ->
    [
        ["- ", Headline, ": ", bench_table:figure(times, Ratio), " mnesia's speed\n"]
     || #{headline := Headline, peer := <<"mnesia">>, ratio := Ratio} <- bench_table:rows(Results)
    ];
figures(losses, Results) ->
    [
        ["- ", Label, ": ", Peer, " is ahead by ", bench_table:figure(times, 1 / Ratio), $\n]
     || #{label := Label, peer := Peer, ratio := Ratio} <- bench_table:rows(Results),
        Ratio < 1,
        Peer =/= <<"Erlang">>
    ];
figures(Kind, Results) ->
    [$\n, bench_table:markdown(Kind, Results), $\n].

setting([#{rows := Rows} | _] = Results) ->
    Machines = lists:uniq([Machine || #{machine := Machine} <- Results]),
    [bench_table:figure(count, Rows), " rows, with ", lists:join(" and ", Machines)].

write(File, Text) ->
    ok = file:write_file(File, unicode:characters_to_binary(Text)).
