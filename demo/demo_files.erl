%% A directory tree as rows: one for each file, or for each piece of a large one.
-module(demo_files).

-export([list/1, store/3]).
-export_type([manifest/0]).

%% Each key's size and checksum.
-type manifest() :: #{binary() => {non_neg_integer(), binary()}}.

-include_lib("kernel/include/file.hrl").

%% Well under the limit on a value.
-define(PIECE, (1 bsl 20)).

%% The readable regular files, relative to `Root'. Links are not followed, since they may loop.
-spec list(binary()) -> [binary()].
list(Root) ->
    lists:sort(walk(Root, [])).

walk(Dir, Above) ->
    case file:list_dir_all(Dir) of
        {ok, Names} -> lists:flatmap(fun(Name) -> visit(filename:join(Dir, Name), Above) end, Names);
        {error, _} -> []
    end.

visit(Path, Above) ->
    Parts = Above ++ [filename:basename(Path)],
    case file:read_link_info(Path) of
        {ok, #file_info{type = directory}} -> walk(Path, Parts);
        {ok, #file_info{type = regular, access = Can}} when Can =:= read; Can =:= read_write -> [filename:join(Parts)];
        _ -> []
    end.

-spec store(fun((binary(), binary()) -> ok), binary(), [binary()]) -> manifest().
store(Put, Root, Names) ->
    maps:from_list(lists:flatmap(fun(Name) -> store_file(Put, Root, Name) end, Names)).

store_file(Put, Root, Name) ->
    {ok, File} = file:open(filename:join(Root, Name), [read, raw, binary]),
    try
        pieces(Put, File, Name, 0)
    after
        file:close(File)
    end.

pieces(Put, File, Name, N) ->
    Value = case file:read(File, ?PIECE) of {ok, Bytes} -> Bytes; eof -> <<>> end,
    %% No file lies under another, so this key is no other file's.
    Key = <<Name/binary, $/, (integer_to_binary(N))/binary>>,
    ok = Put(Key, Value),
    Entry = {Key, {byte_size(Value), erlang:md5(Value)}},
    if
        byte_size(Value) < ?PIECE -> [Entry];
        true -> [Entry | pieces(Put, File, Name, N + 1)]
    end.
