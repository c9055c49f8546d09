%% @private Moves frames between the replica and its peers. Each peer has a sending process of its
%% own, so a slow or absent one holds up nobody else.
-module(sexton_sync).
-behaviour(gen_server).

-export([start_link/1, init/1, handle_call/3, handle_cast/2, handle_info/2]).

-include("sexton.hrl").

-record(state, {db :: sexton_registry:db(), links = #{} :: #{binary() => sexton_link:link()}}).

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(#sexton_db{name = Name} = Db) ->
    Options = [{spawn_opt, [{priority, high}, {message_queue_data, off_heap}]}],
    gen_server:start_link({local, sexton_registry:process(Name, sync)}, ?MODULE, Db, Options).

-spec init(sexton_registry:db()) -> {ok, #state{}}.
init(#sexton_db{native = Native} = Db) ->
    process_flag(trap_exit, true),
    ok = sexton_nif:attach(Native, sync),
    %% Whatever was said before there was anyone to send it is said again.
    ok = sexton_nif:timer(Native, sync),
    {ok, #state{db = Db}}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, {error, unknown_call}, #state{}}.
handle_call(_Request, _From, State) ->
    {reply, {error, unknown_call}, State}.

-spec handle_cast(term(), #state{}) -> {noreply, #state{}}.
handle_cast(_Request, State) ->
    {noreply, State}.

-spec handle_info(term(), #state{}) -> {noreply, #state{}}.
handle_info({sexton_frame, From, Frame}, #state{db = Db} = State) when is_atom(From), is_binary(Frame) ->
    _ = sexton_nif:deliver(Db#sexton_db.native, atom_to_binary(From), Frame),
    {noreply, State};
handle_info({send, To, Frame}, #state{links = Links} = State) when is_map_key(To, Links) ->
    sexton_link:send(map_get(To, Links), Frame),
    {noreply, State};
handle_info({send, To, _} = Send, #state{db = Db, links = Links} = State) ->
    %% A member's name is tried as an address, and need not be one.
    case binary:match(To, <<"@">>) =/= nomatch andalso sexton_names:atom(To) of
        Node when is_atom(Node), Node =/= false ->
            handle_info(Send, State#state{links = Links#{To => sexton_link:start_link(Db, Node)}});
        _ ->
            {noreply, State}
    end;
handle_info({'EXIT', Pid, _}, #state{links = Links} = State) ->
    {noreply, State#state{links = maps:filter(fun(_, {Sender, _}) -> Sender =/= Pid end, Links)}};
handle_info(_Other, State) ->
    {noreply, State}.
