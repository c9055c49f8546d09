%% Sexton across releases of Erlang/OTP: this one, and those installed in the directories that OTHER_OTPS lists.
%% Each compiles the application for itself, without rebar3, and runs this module's steps in a VM of its own.
-module(otp_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_os, [source/1, succeed/3, eval_flags/1]).

-include("sexton_test.hrl").

-define(SNAPSHOT, #{report => 'café', by => admin}).

suite() -> [{timetrap, {minutes, 5}}].

all() -> [a_systools_release_boots_and_reclaims, data_written_under_one_opens_under_the_others].

init_per_suite(Config) ->
    Homes = [code:root_dir() | string:lexemes(os:getenv("OTHER_OTPS", ""), " ")],
    Dir = fun(N) -> filename:join(?config(priv_dir, Config), integer_to_list(N)) end,
    [{otps, [build(Home, Dir(N)) || {N, Home} <- lists:enumerate(Homes)]} | Config].

end_per_suite(_Config) ->
    ok.

a_systools_release_boots_and_reclaims(Config) ->
    [boot_release(Otp) || Otp <- ?config(otps, Config)].

%% A directory goes round the releases, starting at each in turn. Each reads all that the earlier ones wrote.
data_written_under_one_opens_under_the_others(Config) ->
    case ?config(otps, Config) of
        [_] ->
            {skip, "OTHER_OTPS is not set"};
        Otps ->
            Releases = [step(Otp, "io:put_chars(erlang:system_info(otp_release))") || Otp <- Otps],
            ?assertEqual(lists:sort(Releases), lists:usort(Releases)),
            [pass_round(lists:nthtail(N, Otps) ++ lists:sublist(Otps, N)) || N <- lists:seq(0, length(Otps) - 1)],
            {comment, lists:join(", ", Releases)}
    end.

%%% On this VM

build(Home, Dir) ->
    ok = filelib:ensure_path(Dir),
    Env = [{"PATH", Home ++ "/bin:" ++ os:getenv("PATH")}],
    Built = {"SEXTON_NIF", filename:join(code:priv_dir(sexton), "sexton_nif.so")},
    succeed(Dir, [Built | Env], ["sh", source("scripts/build-app"), "lib"]),
    succeed(Dir, Env, ["erlc", source("test/otp_SUITE.erl")]),
    #{dir => Dir, env => Env}.

step(#{dir := Dir, env := Env}, Code) ->
    succeed(Dir, Env, ["erl", "-pa", "lib/sexton/ebin" | eval_flags(Code)]).

boot_release(#{dir := Dir} = Otp) ->
    step(Otp, "otp_SUITE:make_release()"),
    Target = filename:join(Dir, "target"),
    ok = erl_tar:extract(filename:join(Dir, "store.tar.gz"), [compressed, {cwd, Target}]),
    [Bin] = filelib:wildcard(Target ++ "/erts-*/bin"),
    Env = [{"ROOTDIR", Target}, {"BINDIR", Bin}, {"EMU", "beam"}, {"PROGNAME", "store"}],
    Boot = [Bin ++ "/erlexec", "-mode", "embedded", "-boot", "releases/1/start", "-config", "releases/1/sys"],
    Calls =
        "ok = sexton:put({app, t}, <<>>, <<>>, 1), ok = sexton:delete({app, t}, <<>>, <<>>),"
        "{ok, #{discarded := 1}} = sexton:reclaim(app), io:put_chars(code:priv_dir(sexton))",
    sexton_case:assert_mentions([Target ++ "/lib/sexton-"], succeed(Target, Env, Boot ++ eval_flags(Calls))).

pass_round([#{dir := Dir} = First | _] = Otps) ->
    Visits = lists:enumerate(Otps ++ [First]),
    [step(Otp, io_lib:format("otp_SUITE:visit(~p, ~b)", [Dir ++ "/data", Visit])) || {Visit, Otp} <- Visits].

%%% On the others

make_release() ->
    {ok, _} = application:ensure_all_started(sexton),
    Apps = [{App, Version} || {App, _, Version} <- application:which_applications()],
    Release = {release, {"store", "1"}, {erts, erlang:system_info(version)}, Apps},
    Env = [{sexton, [{databases, #{app => #{dir => "data", tables => [t]}}}]}],
    ok = file:write_file("store.rel", io_lib:format("~p.", [Release])),
    ok = file:write_file("sys.config", io_lib:format("~p.", [Env])),
    ok = systools:make_script("store", [no_warn_sasl]),
    ok = systools:make_tar("store", [no_warn_sasl, {erts, code:root_dir()}]).

visit(Dir, Visit) ->
    Tables = #{
        values => #{ttl => 3600000},
        versioned => #{versions => #{}},
        set => #{crdt => aw_set},
        map => #{crdt => aw_map},
        visits => #{crdt => pn_counter}
    },
    {ok, _} = sexton:open(db, #{dir => Dir, tables => Tables, reclaim_interval => infinity}),
    [check_and_remove(Visit - 1) || Visit > 1],
    [ok = sexton:put({db, values}, ?R, <<N>>, Term) || {N, Term} <- lists:enumerate(terms())],
    ok = sexton:apply_batch({db, set}, ?R, <<>>, [{add, Term} || Term <- terms()]),
    ok = sexton:map_update({db, map}, ?R, <<>>, #{put => maps:from_list([{Term, Term} || Term <- terms()])}),
    ok = sexton:counter_inc({db, visits}, ?R, <<>>, 1),
    ok = sexton:put({db, versioned}, ?R, <<>>, Visit),
    ok = sexton:snapshot(db, ?SNAPSHOT),
    ok = sexton:put({db, versioned}, ?R, <<>>, later),
    ok = sexton:delete({db, values}, ?R, <<"left for the next to reclaim">>),
    ok = sexton:close(db).

%% Removing an entry, or naming a snapshot, works only if this release encodes it as the last one did.
check_and_remove(Visits) ->
    Value = fun(Table) -> {ok, {Found, _}} = sexton:read({db, Table}, ?R, <<>>), Found end,
    {ok, Rows} = sexton:list({db, values}, ?R),
    ?assertEqual(terms(), [Term || {_, Term, _} <- Rows]),
    ?assertEqual(lists:sort(terms()), lists:sort(Value(set))),
    ?assertEqual(maps:from_list([{Term, [Term]} || Term <- terms()]), Value(map)),
    ?assertEqual(Visits, Value(visits)),
    ?assertMatch({ok, {Visits, _}}, sexton:read({db, versioned}, ?R, <<>>, #{snapshot => ?SNAPSHOT})),
    ok = sexton:release_snapshot(db, ?SNAPSHOT),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    [ok = sexton:apply({db, Table}, ?R, <<>>, {rmv, Term}) || Table <- [set, map], Term <- terms()],
    [?assertEqual({error, not_found}, sexton:read({db, Table}, ?R, <<>>)) || Table <- [set, map]],
    {ok, _} = sexton:reclaim(db).

%% Atoms and the order of maps' keys are encoded differently from OTP 26 on.
terms() ->
    Large = maps:from_list([{list_to_atom([$k, Letter]), Letter} || Letter <- lists:seq($0, $z)]),
    [admin, 'café', '日本', #{zebra => 1, apple => 2}, Large, {1 bsl 80, -1.5, "text"}, <<"bytes">>, <<5:3>>].
