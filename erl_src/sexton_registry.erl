%% @private From names to handles and processes.
-module(sexton_registry).

-export([add/1, remove/1, find/1, all/0, process/2, db/1, table/1, table/3]).
-export_type([db/0, table/0]).

-include("sexton.hrl").

-type db() :: #sexton_db{}.
-type table() :: #sexton_table{}.

-spec add(db()) -> ok.
add(#sexton_db{name = Name} = Db) ->
    persistent_term:put({?MODULE, Name}, Db).

-spec remove(db()) -> ok.
remove(#sexton_db{name = Name}) ->
    _ = persistent_term:erase({?MODULE, Name}),
    ok.

-spec find(atom()) -> db() | {error, closed}.
find(Name) ->
    persistent_term:get({?MODULE, Name}, {error, closed}).

-spec all() -> [db()].
all() ->
    [Db || {{?MODULE, _}, Db} <- persistent_term:get()].

%% The same on every node, so that members can address each other. A name too long for an atom is hashed.
-spec process(atom(), sup | applier | sync | feed) -> atom().
process(Name, Role) ->
    Text = atom_to_binary(Name),
    Short = if byte_size(Text) > 200 -> binary:encode_hex(erlang:md5(Text)); true -> Text end,
    binary_to_atom(<<"sexton_", (atom_to_binary(Role))/binary, ":", Short/binary>>).

-spec db(sexton:db()) -> db() | {error, closed}.
db(#sexton_db{} = Db) -> Db;
db(Name) when is_atom(Name) -> find(Name);
db(_) -> sexton_error:badarg("the database must be a handle or a name").

-spec table(sexton:table()) -> table() | {error, term()}.
table(#sexton_table{} = Table) ->
    Table;
table({DbName, Name}) when is_atom(Name) ->
    case db(DbName) of
        #sexton_db{native = Native} = Db ->
            case sexton_nif:table(Native, atom_to_binary(Name)) of
                {ok, Found} -> table(Db, Name, Found);
                {error, no_such_table} -> {error, {no_such_table, Name}};
                Error -> Error
            end;
        Error ->
            Error
    end;
table(_) ->
    sexton_error:badarg("the table must be a handle or {DbName, TableName}").

-spec table(db(), atom(), {binary(), sexton:crdt()}) -> table().
table(#sexton_db{name = DbName, native = Native}, Name, {Id, Crdt}) ->
    #sexton_table{native = Native, id = Id, crdt = Crdt, name = Name, db = DbName}.
