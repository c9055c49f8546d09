%% Builds the examples outside the checkout, as a user would, and runs their releases somewhere else.
%% The quick form compiles no Rust twice; the long form builds the NIF afresh in each project.
-module(package_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2, quick_or_long/2]).
-import(sexton_files, [files_holding/2]).
-import(sexton_os, [source/1, run/3, succeed/3, eval_flags/1]).

-include("sexton_test.hrl").

suite() -> [{timetrap, {minutes, 30}}].

all() ->
    [
        a_git_dependency_makes_a_release,
        a_source_tarball_makes_a_release,
        a_mix_project_makes_a_release,
        a_missing_tool_is_one_sentence,
        a_library_that_does_not_load_says_why
    ].

%% The unpacked tarball is also the git repository, so that changes not yet committed are tested.
init_per_suite(Config) ->
    Root = binary_to_list(string:trim(succeed(".", [], ["mktemp", "-d"]))),
    Tarball = string:trim(succeed(Root, [], ["sh", source("scripts/dist"), Root])),
    Repository = unpack(Tarball, filename:join(Root, "sexton")),
    Git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"],
    [succeed(Repository, [], Git ++ Args) || Args <- [["init", "-b", "main"], ["add", "."], ["commit", "-m", "All"]]],
    [{root, Root}, {tarball, Tarball}, {repository, Repository} | Config].

end_per_suite(Config) ->
    ok = file:del_dir_r(?config(root, Config)).

init_per_testcase(Case, Config) ->
    Dir = filename:join(?config(root, Config), Case),
    ok = file:make_dir(Dir),
    case [Tool || Tool <- needs(Case), element(1, run(Dir, [], [Tool, "--version"])) =/= 0] of
        [] -> [{dir, Dir} | Config];
        [Tool | _] -> {skip, "no " ++ Tool ++ " on PATH runs on this Erlang/OTP"}
    end.

end_per_testcase(_Case, _Config) ->
    ok.

needs(a_git_dependency_makes_a_release) -> ["rebar3"];
needs(a_source_tarball_makes_a_release) -> ["rebar3"];
needs(a_mix_project_makes_a_release) -> ["rebar3", "mix"];
needs(_) -> [].

a_git_dependency_makes_a_release(Config) ->
    Project = example("tokens", Config),
    succeed(Project, from_git(Config), ["rebar3", "release"]),
    use_tokens(move("_build/default/rel/tokens", Project), Config).

a_source_tarball_makes_a_release(Config) ->
    Project = example("tokens", Config),
    unpack(?config(tarball, Config), filename:join(Project, "_checkouts/sexton")),
    Shared = [{"CARGO_TARGET_DIR", source(os:getenv("CARGO_TARGET_DIR", "target"))}],
    succeed(Project, quick_or_long(Shared, []), ["rebar3", "release"]),
    use_tokens(move("_build/default/rel/tokens", Project), Config).

a_mix_project_makes_a_release(Config) ->
    Project = example("elixir", Config),
    Env = [{"MIX_REBAR3", os:find_executable("rebar3")}, {"MIX_ENV", "test"} | from_git(Config)],
    succeed(Project, Env, ["mix", "deps.get"]),
    assert_mentions(["3 tests, 0 failures"], succeed(Project, Env, ["mix", "test"])),
    succeed(Project, Env, ["mix", "release"]),
    Calls =
        "{:ok, _} = Application.ensure_all_started(:tokens);"
        ":ok = Tokens.revoke(\"alice\", Tokens.issue(\"alice\"));"
        "IO.inspect(:sexton.reclaim(:auth))",
    Output = succeed(move("_build/test/rel/tokens", Project), host(Config), ["bin/tokens", "eval", Calls]),
    assert_mentions(["discarded: 1"], Output).

a_missing_tool_is_one_sentence(Config) ->
    Dir = ?config(dir, Config),
    Complaint = fun(Env) ->
        Build = ["sh", "scripts/build-nif"],
        {1, Output} = run(?config(repository, Config), [{"SEXTON_NIF", false}, {"CXX", false} | Env], Build),
        [Line] = string:lexemes(Output, "\n"),
        Line
    end,
    assert_mentions(["cargo was not found", "install Rust"], Complaint(bare(Config))),
    assert_mentions(["C++ compiler was not found", "install g++"], Complaint(only(["cargo"], Config))),
    assert_mentions(["libclang was not found", "install libclang-dev"], Complaint([{"LIBCLANG_PATH", Dir}])),
    assert_mentions(["SEXTON_NIF", "not a file"], Complaint([{"SEXTON_NIF", Dir}])).

a_library_that_does_not_load_says_why(Config) ->
    App = filename:join(?config(dir, Config), "sexton"),
    Library = filename:join(App, "priv/sexton_nif.so"),
    ok = filelib:ensure_dir(Library),
    succeed(App, [], ["cp", "-RL", filename:dirname(code:which(sexton)), "ebin"]),
    Open = "{error, Why} = sexton:open(app, #{storage => memory}), io:put_chars(sexton:format_error(Why))",
    Says = fun() -> succeed(App, [{"LC_ALL", "C"}], ["erl", "-pa", App ++ "/ebin" | eval_flags(Open)]) end,
    assert_mentions(["did not load", Library, "No such file", "rebar3 compile"], Says()),
    ok = file:write_file(Library, binary:copy(<<"built for another machine ">>, 100)),
    assert_mentions(["did not load", Library, "invalid ELF header"], Says()).

%%% Helpers

use_tokens(Release, Config) ->
    Boot = fun(Code) ->
        %% Not as arguments: under dash, rebar3 3.19's start script splits those at each "f".
        Flags = lists:append([" '" ++ Flag ++ "'" || Flag <- eval_flags(Code)]),
        succeed(Release, [{"ERL_ZFLAGS", Flags} | host(Config)], ["bin/tokens"])
    end,
    Holding = fun(Name) -> files_holding(Name, filename:join(Release, "data")) end,
    Boot(
        "Revoked = tokens:issue(<<\"alice\">>), true = tokens:check(<<\"alice\">>, Revoked),"
        "ok = tokens:revoke(<<\"alice\">>, Revoked), false = tokens:check(<<\"alice\">>, Revoked),"
        "{ok, #{discarded := 1}} = sexton:reclaim(auth),"
        "Brief = tokens:issue(<<\"alice\">>, 50),"
        "(fun Wait() -> tokens:check(<<\"alice\">>, Brief) andalso Wait() end)(),"
        "[ok = file:write_file(User, tokens:issue(User)) || User <- [<<\"quentin\">>, <<\"ursula\">>]]"
    ),
    ?assertNotEqual([], Holding(<<"quentin">>)),
    Boot(
        "Valid = fun(User) -> {ok, Token} = file:read_file(User), tokens:check(User, Token) end,"
        "true = Valid(<<\"quentin\">>), {ok, #{unverified := []}} = tokens:forget(<<\"quentin\">>),"
        "false = Valid(<<\"quentin\">>), true = Valid(<<\"ursula\">>)"
    ),
    ?assertEqual([], Holding(<<"quentin">>)).

%% Without whatever an earlier build by hand has left in it.
example(Name, Config) ->
    Project = filename:join(?config(dir, Config), Name),
    ok = file:make_dir(Project),
    Copy = "tar -c --exclude _build --exclude deps --exclude data --exclude '*.lock' . | tar -xC \"$0\"",
    succeed(source("examples/" ++ Name), [], ["sh", "-c", Copy, Project]),
    Project.

from_git(Config) ->
    Built = [{"SEXTON_NIF", filename:join(code:priv_dir(sexton), "sexton_nif.so")}],
    [{"SEXTON_GIT", ?config(repository, Config)} | quick_or_long(Built, [])].

unpack(Tarball, Dir) ->
    ok = filelib:ensure_path(Dir),
    succeed(Dir, [], ["tar", "-xzf", Tarball, "--strip-components=1"]),
    Dir.

%% The project goes, so that the release can lean on nothing in it.
move(Release, Project) ->
    Moved = Project ++ "-moved",
    ok = file:rename(filename:join(Project, Release), Moved),
    ok = file:del_dir_r(Project),
    Moved.

%% What a machine that runs a release has. The examples use `crypto', and no release carries OpenSSL. An Erlang/OTP
%% that brings its own, as conda's does, finds it by a relative path that does not lead there from the release.
host(Config) ->
    Lib = filename:join(?config(dir, Config), "lib" ++ integer_to_list(erlang:unique_integer([positive]))),
    ok = file:make_dir(Lib),
    Beside = filename:dirname(code:root_dir()),
    Libraries = filelib:wildcard("libcrypto.so*", Beside),
    [ok = file:make_symlink(filename:join(Beside, Name), filename:join(Lib, Name)) || Name <- Libraries],
    [{"LD_LIBRARY_PATH", Lib} || Libraries =/= []] ++ bare(Config).

bare(Config) ->
    only([], Config).

%% A PATH with these programs and what start scripts need, but no other Erlang or Rust.
only(Programs, Config) ->
    Bin = filename:join(?config(dir, Config), integer_to_list(erlang:unique_integer([positive]))),
    ok = file:make_dir(Bin),
    Basics = ["sh", "awk", "basename", "cat", "cut", "dirname", "grep", "readlink", "sed", "uname"],
    [ok = file:make_symlink(os:find_executable(Name), filename:join(Bin, Name)) || Name <- Programs ++ Basics],
    [{"PATH", Bin}].
