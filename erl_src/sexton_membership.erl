%% @private Tells the replica who is connected, follows the transport's deliberate leaves, and
%% leaves on a graceful stop if asked to.
-module(sexton_membership).
-behaviour(gen_server).

-export([start_link/1, init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-include("sexton.hrl").

-record(state, {
    db :: sexton_registry:db(),
    transport :: module(),
    connected = unknown :: [binary()] | nil | unknown,
    listed = [] :: [node()]
}).

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(Db) ->
    gen_server:start_link(?MODULE, Db, []).

-spec init(sexton_registry:db()) -> {ok, #state{}}.
init(#sexton_db{options = #{transport := Kind}} = Db) ->
    process_flag(trap_exit, true),
    Transport = sexton_transport:module(Kind),
    ok = Transport:watch(),
    {ok, refresh(#state{db = Db, transport = Transport})}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, {error, unknown_call}, #state{}}.
handle_call(_Request, _From, State) ->
    {reply, {error, unknown_call}, State}.

-spec handle_cast(term(), #state{}) -> {noreply, #state{}}.
handle_cast(_Request, State) ->
    {noreply, State}.

-spec handle_info(term(), #state{}) -> {noreply, #state{}}.
handle_info(_Change, State) ->
    {noreply, refresh(State)}.

-spec terminate(term(), #state{}) -> ok.
terminate(shutdown, #state{db = #sexton_db{native = Native, options = #{automatic_leave := true}} = Db}) ->
    case sexton_call:request(Native, resign, 4 * ?TIMEOUT) of
        {error, {unreachable, _} = Reason} -> sexton_events:could_not_leave(Db, Reason);
        _ -> ok
    end;
terminate(_Reason, _State) ->
    ok.

refresh(#state{db = Db, transport = Transport, listed = Before} = State) ->
    case Transport:peers() of
        {ok, Nodes, Listed} ->
            %% A list of this node alone is what a restarted or expelled node sees: it removes no one.
            Gone = [Node || length(Listed) > 1, Node <- Before -- Listed],
            Unremoved = [Node || Node <- Gone, not remove_member_at(Node, Db)],
            announce([atom_to_binary(Node) || Node <- lists:sort(Nodes)], State#state{listed = Listed ++ Unremoved});
        unavailable ->
            announce(nil, State#state{listed = []})
    end.

announce(Connected, #state{connected = Connected} = State) ->
    State;
announce(Connected, #state{db = #sexton_db{native = Native}} = State) ->
    ok = sexton_nif:connected(Native, Connected),
    State#state{connected = Connected}.

remove_member_at(Node, Db) ->
    case sexton:status(Db) of
        #{state := ready, members := Members} ->
            Names = [Name || {Name, #{address := Address}} <- maps:to_list(Members), Address =:= Node],
            lists:all(fun(Name) -> lists:member(sexton:leave(Db, Name), [ok, {error, not_a_member}]) end, Names);
        _ ->
            false
    end.
