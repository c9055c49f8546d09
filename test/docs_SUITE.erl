%% Runs the manual. A page's `erlang' blocks are typed in order, on fresh nodes in empty directories.
%%
%% - `%% On A, B:' sends the lines below it to those nodes, which have the variables A to D bound to their names.
%% - A block that starts with `%% Needs' is only parsed, since it needs software that may not be here.
%% - Any other block goes to a node without distribution, as in `make shell'.
-module(docs_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_os, [read/1]).

-define(MINUTES, 3).
-include("sexton_case_suite.hrl").

all() -> [examples_run, the_api_page_names_every_call_option_and_status_key].

examples_run(Config) ->
    Pages = ["README.md" | filelib:wildcard("docs/*.md", sexton_os:source("."))],
    Steps = [{Page, lists:flatmap(fun steps/1, blocks(Page))} || Page <- Pages],
    ?assertMatch([{"README.md", [_ | _]}, {_, [_ | _]} | _], Steps),
    [run(Page, PageSteps, sexton_case:dir(Config, Page)) || {Page, PageSteps} <- Steps].

the_api_page_names_every_call_option_and_status_key(Config) ->
    Db = sexton_case:open(Config),
    #{members := Members} = Status = sexton:status(Db),
    Keys = lists:flatmap(fun maps:keys/1, [maps:get(opts, sexton:info(Db)), Status | maps:values(Members)]),
    Calls = [Name || Module <- [sexton, sexton_hlc], {Name, _} <- Module:module_info(exports), Name =/= module_info],
    Mentions = [lists:concat(["`", Key, "`"]) || Key <- Keys] ++ [lists:concat(["`", Call, "("]) || Call <- Calls],
    Page = read("docs/api.md"),
    ?assertEqual([], [Mention || Mention <- Mentions, string:find(Page, Mention) =:= nomatch]).

%%% Reading a page

blocks(Page) ->
    case re:run(read(Page), "^```erlang\n(.*?)^```", [global, multiline, dotall, unicode, {capture, [1], list}]) of
        {match, Blocks} -> lists:append(Blocks);
        nomatch -> []
    end.

%% Gives `{Where, Expressions}', where that is a node's variable or `alone'.
steps("%% Needs" ++ _ = Block) ->
    _ = parse(Block),
    [];
steps(Block) ->
    [Unmarked | Marked] = string:split([$\n | Block], "\n%% On ", all),
    [{alone, Expressions} || Expressions <- parse(Unmarked)] ++
        [
            {list_to_atom(Where), Expressions}
         || [Names, Code] <- [string:split(Part, ":") || Part <- Marked],
            Where <- string:lexemes(Names, ", "),
            Expressions <- parse(Code)
        ].

parse(Code) ->
    {ok, Tokens, _} = erl_scan:string(Code),
    parse(Tokens, Code).

parse([], _Code) ->
    [];
parse(Tokens, Code) ->
    {Body, Rest} = lists:splitwith(fun(Token) -> element(1, Token) =/= dot end, Tokens),
    case erl_parse:parse_exprs(Body ++ lists:sublist(Rest, 1)) of
        {ok, Expressions} -> [Expressions | parse(tl(Rest), Code)];
        {error, Why} -> error({does_not_parse, Why, Code})
    end.

%%% Running it

run(Page, Steps, Dir) ->
    Nodes = maps:from_list(lists:zip(['A', 'B', 'C', 'D', alone], sexton_nodes:names(5))),
    Used = maps:with([Where || {Where, _} <- Steps], Nodes),
    try
        maps:foreach(fun(Where, Node) -> start(Where, Node, filename:join(Dir, Where), Nodes) end, Used),
        [
            case sexton_nodes:call(map_get(Where, Used), ?MODULE, type, [Expression]) of
                ok -> ok;
                Failure -> ct:fail("~s, on ~s:~n~ts~n~tp", [Page, Where, erl_pp:expr(Expression), Failure])
            end
         || {Where, Expressions} <- Steps, Expression <- Expressions
        ]
    after
        lists:foreach(fun sexton_nodes:kill/1, maps:values(Used))
    end.

start(alone, Node, Dir, _Nodes) ->
    sexton_nodes:call(sexton_nodes:start_undistributed(Node), ?MODULE, start_shell, [Dir, #{}]);
start(_Where, Node, Dir, Nodes) ->
    sexton_nodes:call(sexton_nodes:start(Node), ?MODULE, start_shell, [Dir, maps:remove(alone, Nodes)]).

%% One process evaluates everything on a node, since `await' and `subscribe' go by their caller.
start_shell(Dir, Bindings) ->
    ok = filelib:ensure_path(Dir),
    ok = file:set_cwd(Dir),
    register(?MODULE, spawn(fun() -> shell(Bindings) end)).

shell(Bindings) ->
    receive
        {type, From, Expression} ->
            try erl_eval:expr(Expression, Bindings) of
                {value, _, Bound} -> From ! {typed, ok}, shell(Bound)
            catch
                Class:Reason -> From ! {typed, {Class, Reason}}
            end
    end.

type(Expression) ->
    ?MODULE ! {type, self(), Expression},
    receive {typed, Outcome} -> Outcome end.
