%% What `why' tells an operator about three real nodes, and that the call it suggests is the remedy.
-module(explain_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    found/1, found/2, on/2, db/2, db/3, table/3, write/3, write/4, delete/2, fill/3, key/1, until_status/2, reclaimed/1
]).
-import(sexton_nodes, [until/1]).

-include("sexton_cluster_suite.hrl").

-define(VERSIONED, #{tables => #{t => #{versions => #{}}}}).

all() ->
    [
        a_forgotten_member_has_a_row_and_a_remedy,
        a_forgotten_snapshot_has_a_row_and_a_remedy,
        only_the_costliest_snapshots_are_listed,
        an_erasure_says_what_it_waits_for,
        a_key_that_expires,
        an_expired_key_names_the_slow_clock,
        a_key_under_a_range_delete
    ].

a_forgotten_member_has_a_row_and_a_remedy(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    sexton_nodes:kill(C),
    fill(A, lists:seq(1, 1200), 1000),
    delete(A, k),
    until(fun() -> match(db(A, explain), [B, " +ok +[0-9.]+ s ago +- +- +-$"]) end),
    until_status([A], #{held_by => [C]}),
    assert_row(db(A, explain), [C, "HOLDING", "[0-9.]+ s ago", "1,201 events", "1.2 MiB", "-"]),
    follow_advice(A, db(A, explain)),
    reclaimed([A, B]),
    assert_mentions(["Nothing holds reclamation"], db(A, explain)).

a_forgotten_snapshot_has_a_row_and_a_remedy(Config) ->
    [A, B, _] = Nodes = ?config(nodes, Config),
    found(Nodes, ?VERSIONED),
    fill(A, [k], 100000),
    Name = {report, <<"März \"1\""/utf8>>},
    ok = db(A, snapshot, [Name]),
    delete(A, k),
    until(fun() -> match(db(B, explain), ["^  \\{report,.*", A, " +[0-9.]+ s +9[0-9.]+ KiB$"]) end),
    ?assertEqual(nomatch, string:find(db(B, explain), "Nothing holds")),
    ?assert(match(metrics(B), ["^sexton_snapshot_held_bytes\\{.*report.*März.*\\} 100[0-9]{3}$"])),
    assert_mentions(["1 tombstone", "1 old version", "snapshot {report,"], about(B, k)),
    ?assertEqual(nomatch, string:find(about(B, k), "sexton:reclaim")),
    follow_advice(B, about(B, k)),
    reclaimed(Nodes),
    until_status(Nodes, #{snapshots => #{}}),
    assert_mentions(["no value and no tombstone"], about(B, k)).

only_the_costliest_snapshots_are_listed(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    found(Nodes, ?VERSIONED),
    [begin fill(A, [k], 1000 * N), ok = db(A, snapshot, [N]) end || N <- lists:seq(1, 12)],
    write(A, k, newest),
    until(fun() -> match(db(A, explain), ["versions held\n  12 .*\n  11 (.*\n){8}  3 .*\n  and 2 more"]) end),
    follow_advice(A, db(A, explain)),
    ?assertEqual(lists:seq(1, 11), db(A, snapshots)).

an_erasure_says_what_it_waits_for(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes, ?VERSIONED),
    write(A, k, secret),
    ok = db(A, snapshot, [audit]),
    ok = db(A, sync),
    sexton_nodes:kill(C),
    Erase = fun(Timeout) ->
        on(A, fun(Db) -> sexton:erase(Db, [{{Db, t}, ?R, key(k)}], #{id => ticket_7, timeout => Timeout}) end)
    end,
    {error, {waiting_for, ticket_7, _}} = Erase(100),
    until(fun() -> match(db(A, explain), ["^  ticket_7 +[0-9.]+ s .*", C]) end),
    ?assert(match(metrics(A), ["^sexton_unfinished_erasures\\{.*\\} 1$"])),
    ?assert(match(metrics(A), ["^sexton_erasure_wait_seconds\\{.*\\} [0-9]+\\.[0-9]+$"])),
    until_status([A], #{held_by => [C]}),
    ok = db(A, leave, [C]),
    until(fun() -> match(db(A, explain), ["^  ticket_7 .*snapshot audit"]) end),
    follow_advice(A, db(A, explain)),
    ?assertMatch({ok, #{unverified := [C]}}, Erase(30000)),
    [until(fun() -> string:find(db(Node, explain), "erasure") =:= nomatch end) || Node <- [A, B]].

a_key_that_expires(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    ok = write(A, lasting, 1, #{ttl => 3 * ?HOUR}),
    assert_mentions(["is live", "expires in 3.0 h"], about(A, lasting)),
    sexton_nodes:kill(C),
    ok = write(A, brief, 1, #{ttl => 50}),
    until(fun() -> match(about(A, brief), ["expired [0-9.]+ s ago.*\n.*held by ", C]) end).

an_expired_key_names_the_slow_clock(Config) ->
    [A, B, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    ok = write(A, k, 1, #{ttl => ?HOUR}),
    ok = db(A, sync),
    [sexton_cluster:shift_clock(Node, 2 * ?HOUR) || Node <- [A, B]],
    Advice = ["expired 1.0 h ago.*\n.*\n  Set the clock of ", C, ", which is 2.0 h behind"],
    until(fun() -> match(about(A, k), Advice) end),
    sexton_cluster:shift_clock(C, 2 * ?HOUR),
    until(fun() -> match(about(A, k), ["no value and no tombstone"]) end).

a_key_under_a_range_delete(Config) ->
    [A, _, C] = Nodes = ?config(nodes, Config),
    found(Nodes),
    write(A, k, 1),
    sexton_nodes:kill(C),
    ok = table(A, delete_realm, []),
    until(fun() -> match(about(A, k), ["range delete.*\n.*held by ", C]) end),
    follow_advice(A, about(A, k)),
    until(fun() -> match(about(A, k), ["no value and no tombstone"]) end).

%%% Helpers

about(Node, Key) ->
    table(Node, explain, [key(Key)]).

metrics(Node) ->
    unicode:characters_to_list(on(Node, fun sexton:metrics/1)).

%% `true', or the text that the pattern is not in. An atom stands for itself, as the shell prints it.
match(Text, Parts) ->
    Pattern = [if is_atom(Part) -> io_lib:format("\\Q~w\\E", [Part]); true -> Part end || Part <- Parts],
    re:run(Text, unicode:characters_to_binary(Pattern), [multiline, unicode]) =/= nomatch orelse Text.

assert_row(Text, Cells) ->
    ?assertEqual(true, match(Text, ["^  " | lists:join("  +", Cells)] ++ ["$"])).

%% Pastes the last call in the text into the node's shell.
follow_advice(Node, Text) ->
    ct:log("~ts", [Text]),
    {ok, Tokens, _} = erl_scan:string(string:find(Text, "sexton:", trailing)),
    {ok, [Call]} = erl_parse:parse_exprs(Tokens),
    ?assertMatch({value, ok, _}, sexton_nodes:call(Node, erl_eval, expr, [Call, []])).
