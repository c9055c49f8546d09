%% Malformed and oversized arguments, and text that could pass for something else.
-module(input_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [dir/1, dir/2, in_own_vm/1]).

-define(MODULES, [sexton, sexton_hlc, sexton_metrics, sexton_quorum, sexton_bondy, sexton_bondy_projection]).
-define(AWKWARD, "~s~n\"'\n\r\e[2J\\").

-define(MINUTES, sexton_case:quick_or_long(3, 20)).
-include("sexton_case_suite.hrl").

all() ->
    [
        the_well_formed_calls_are_taken,
        malformed_arguments_change_nothing,
        any_reason_can_be_formatted,
        oversized_input_is_refused_in_little_memory,
        awkward_paths,
        awkward_names_stay_text
    ].

%%% Every export

%% Or the next case might owe its errors to the arguments that it does not spoil.
the_well_formed_calls_are_taken(Config) ->
    Refusals = in_world(Config, fun(_) ->
        Try = fun({Module, Function, Kinds}) ->
            World = world(dir(Config, lists:concat([Module, Function, length(Kinds)]))),
            Result = apply(Module, Function, [input_terms:well_formed(Kind, World) || Kind <- Kinds]),
            lists:foreach(fun sexton:close/1, [db, other]),
            ok = sexton_bondy_projection:close(map_get(projection, World)),
            [{Function, Why} || {error, Why} <- [Result]]
        end,
        ok = sexton:close(db),
        lists:flatmap(Try, calls())
    end),
    ?assertEqual([{leave, last_member}], Refusals).

malformed_arguments_change_nothing(Config) ->
    Tries = sexton_case:quick_or_long(150, 10000),
    Manual = [sexton_os:read(Page) || Page <- ["docs/api.md", "docs/bondy.md"]],
    {Made, Outcomes} = in_world(Config, fun(World) ->
        rand:seed(exsss, sexton_case:quick_or_long(1, os:system_time())),
        Before = contents(World),
        Cases = [{Call, N} || {_, _, Kinds} = Call <- calls(), {N, Kind} <- lists:enumerate(Kinds), Kind =/= term],
        Spoil = fun({{Module, Function, Kinds}, N}, Seen) ->
            Arguments = input_terms:spoiled(Kinds, N, World),
            Seen#{{Function, outcome(Module, Function, Arguments)} => {Module, Function, N, lists:nth(N, Arguments)}}
        end,
        Seen = lists:foldl(fun(_, Earlier) -> lists:foldl(Spoil, Earlier, Cases) end, #{}, lists:seq(1, Tries)),
        ?assertEqual(Before, contents(World)),
        {Tries * length(Cases), maps:to_list(Seen)}
    end),
    IsExpected = fun(badarg) -> true; ({error, Tag}) -> string:find(Manual, Tag) =/= nomatch; (_) -> false end,
    Unexpected = [{Outcome, Example} || {{_, Outcome}, Example} <- Outcomes, not IsExpected(Outcome)],
    ct:log("~b calls were made to ~b functions.", [Made, length(calls())]),
    ?assertEqual([], Unexpected).

any_reason_can_be_formatted(_Config) ->
    rand:seed(exsss, 1),
    Tags = [storage, too_large, unreachable, bad_option, no_such_table, frame_refused, diverged, over_budget],
    Reasons = [list_to_tuple([Tag | input_terms:junk(N)]) || Tag <- Tags, N <- [1, 2], _ <- lists:seq(1, 200)],
    [?assert(io_lib:char_list(sexton:format_error(Reason)), Reason) || Reason <- Reasons ++ input_terms:junk(1000)].

calls() ->
    [
        {Module, Function, input_terms:kinds(Module, Function, Arity)}
     || Module <- ?MODULES, {Function, Arity} <- Module:module_info(exports), Function =/= module_info
    ].

outcome(Module, Function, Arguments) ->
    try apply(Module, Function, Arguments) of
        {error, Reason} ->
            Tag = atom_to_list(if is_tuple(Reason) -> element(1, Reason); true -> Reason end),
            case sexton:format_error(Reason) of
                "Unknown error" ++ _ -> {unexplained, Tag};
                _ -> {error, Tag}
            end;
        _ ->
            accepted
    catch
        error:badarg -> badarg;
        _:Reason when is_tuple(Reason) -> {raised, element(1, Reason)};
        _:Reason -> {raised, Reason}
    end.

%% That VM has no distribution, and its working directory is the case's own.
in_world(Config, Fun) ->
    in_own_vm(fun() ->
        ok = file:set_cwd(dir(Config, "")),
        Fun(world(dir(Config)))
    end).

world(Dir) ->
    Path = fun(Name) -> filename:join(Dir, Name) end,
    Tables = #{register => #{versions => #{}}, map => #{crdt => aw_map}, counter => #{crdt => pn_counter}},
    {ok, Db} = sexton:open(db, #{dir => Path("db"), tables => Tables, memory_budget => ?MIB}),
    ok = sexton:snapshot(Db, held),
    Writes = [{register, {set, 1}}, {map, {put, a, 1}}, {counter, {inc, 1}}],
    ok = sexton:apply_many([{{db, Table}, ?R, ?K, Op} || {Table, Op} <- Writes]),
    ok = sexton:backup(Db, Path("backup")),
    {ok, Projection} = sexton_bondy_projection:open(ns, primary, 0, #{dir => Path("projection")}),
    ok = sexton_bondy_projection:put_batch(Projection, [{?R, ?K, <<2, 0, 0:16, 0:32>>}]),
    #{db => Db, dir => Dir, projection => Projection}.

contents(#{db := Db, dir := Dir, projection := Projection}) ->
    Rows = fun(Table) -> {sexton:info(Table), sexton:fold_all(Table, fun(Row, All) -> [Row | All] end, [])} end,
    {
        [Rows({Db, Name}) || Name <- sexton:tables(Db)],
        maps:with([state, origin, strays, tombstones, cluster], sexton:status(Db)),
        [sexton:members(Db), sexton:snapshots(Db), sexton:erasures(Db)],
        sexton_bondy_projection:range(Projection, ?R, <<>>, infinity, #{}),
        [filelib:wildcard(Pattern, In) || {Pattern, In} <- [{"*", "."}, {"*", Dir}, {"backup/*", Dir}]],
        supervisor:count_children(sexton_sup)
    }.

%%% Limits

%% Each of these is small in memory because it shares its parts, and would be 64 GiB or more written out.
oversized_input_is_refused_in_little_memory(Config) ->
    in_world(Config, fun(World) ->
        Before = contents(World),
        Block = binary:copy(<<1>>, 8 * ?MIB),
        Many = fun(Term) -> lists:duplicate(8192, Term) end,
        Doubled = fun(Leaf) -> lists:foldl(fun(_, Half) -> {Half, Half} end, Leaf, lists:seq(1, 40)) end,
        Values = [Many(Block), Doubled([]), Doubled(list_to_atom(lists:duplicate(255, $a))), Doubled(1 bsl 80000)],
        Refused = fun(What, Allowance, Call) ->
            Resident = sexton_usage:reset_peak_memory(),
            ?assertMatch({error, {too_large, What, _}}, Call()),
            ?assertMatch(Growth when Growth < Allowance, (sexton_usage:peak_memory() - Resident) div ?MIB)
        end,
        [
            Refused(value, 64, fun() -> sexton:apply({db, Table}, ?R, ?K, Op) end)
         || Value <- Values, {Table, Op} <- [{register, {set, Value}}, {map, {put, Value, 1}}, {map, {put, 1, Value}}]
        ],
        Refused(value, 64, fun() -> sexton:put({db, register}, ?R, ?K, fun() -> Values end) end),
        [Refused(name, 64, fun() -> sexton:snapshot(db, Value) end) || Value <- Values],
        Refused(key, 64, fun() -> sexton:put({db, register}, ?R, Block, 1) end),
        Refused(realm, 64, fun() -> sexton:read({db, register}, Block, ?K) end),
        [
            begin
                Refused(batch, 640, fun() -> sexton:apply_many(Many({{db, register}, ?R, ?K, {set, Value}})) end),
                Refused(batch, 640, fun() -> sexton:apply_batch({db, map}, ?R, ?K, Many({put, 1, Value})) end),
                Refused(batch, 640, fun() -> sexton:apply_batch({db, map}, ?R, ?K, Many({rmv, Value})) end)
            end
         || Value <- [Block, {Block}]
        ],
        ?assertEqual(Before, contents(World))
    end).

%%% Text

awkward_paths(Config) ->
    [
        begin
            [Dir, Backup, Restored] = [dir(Config, <<Name/binary, N>>) || N <- "123"],
            ok = sexton:put(sexton_case:table(Config, lww_register, #{dir => Dir}), ?R, ?K, Name),
            ok = sexton:backup(db, Backup),
            ok = sexton:close(db),
            ok = sexton:restore(Backup, Restored),
            ?assertEqual(Name, sexton_case:value(sexton_case:table(Config, lww_register, #{dir => Restored}), ?K)),
            ok = sexton:close(db),
            [?assertEqual({ok, false}, {sexton:destroy(Path), filelib:is_dir(Path)}) || Path <- [Dir, Backup, Restored]]
        end
     || Name <- [<<" two  words ">>, <<"größe/данные/データ"/utf8>>, <<?AWKWARD, ";a=b%s">>]
    ].

%% The other founder never comes, so its name is in every explanation and warning.
awkward_names_stay_text(Config) ->
    [Db, Own, Absent, Table] = [list_to_atom([Letter | ?AWKWARD]) || Letter <- "doat"],
    Key = <<"secret", ?AWKWARD>>,
    Options = #{dir => dir(Config), member_name => Own, members => [Own, Absent], tables => [Table]},
    {Texts, Stalls, Metrics} = in_own_vm(fun() ->
        ok = logger:set_primary_config(level, notice),
        ok = sexton_observer:start(),
        {ok, _} = sexton:open(Db, Options#{reclaim_interval => 10, sync_interval => 10, compaction_interval => 10}),
        ok = sexton:put({Db, Table}, Key, Key, Key),
        ok = sexton:delete({Db, Table}, Key, Key),
        sexton_nodes:until(fun() -> sexton_observer:logged() =/= [] end),
        Errors = [
            sexton:reclaim(Db),
            sexton:read({Db, Absent}, Key, Key),
            sexton:erase(Db, [{{Db, Table}, Key}], #{id => Absent, timeout => 0})
        ],
        ok = sexton:snapshot(Db, <<?AWKWARD>>),
        Lines = lists:map(fun sexton:format_error/1, Errors) ++ [Text || {_, Text} <- sexton_observer:logged()],
        ?assertEqual([], [Line || Line <- Lines, lists:member($\n, Line)]),
        Explanations = [sexton:explain(Db), sexton:explain({Db, Table}, Key, Key)],
        {Explanations ++ Lines, sexton_observer:stall_events(), sexton:metrics()}
    end),
    [sexton_case:assert_mentions([lists:flatten(io_lib:write_atom(Absent))], Text) || Text <- Texts],
    ?assertEqual([], [Char || Char <- lists:append(Texts), Char < $\s, Char =/= $\n]),
    ?assertEqual(nomatch, string:find(Texts, "secret")),
    Named = lists:usort([{Name, Missing} || #{db := Name, missing_members := [_] = Missing} <- Stalls]),
    [?assertEqual([{Db, [Absent]}], Named) || code:which(telemetry) =/= non_existing],
    Sample = "^sexton_\\w+{(\\w+=\"([^\"\\\\]|\\\\[n\"\\\\])*\",?)+} [-0-9.]+$",
    Samples = [Line || Line <- binary:split(Metrics, <<"\n">>, [global, trim]), binary:first(Line) =/= $#],
    ?assertMatch({[_ | _], []}, lists:partition(fun(Line) -> re:run(Line, Sample) =/= nomatch end, Samples)).
