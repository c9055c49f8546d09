defmodule BenchElixir do
  @moduledoc "Sexton as an Elixir program calls it. `bench_erlang` makes the same calls from Erlang."

  defstruct [:token, roles: [:admin]]

  @realm "r"

  def table, do: {:bench, :rows}

  def put(table, key, token) do
    :sexton.put(table, @realm, key, %__MODULE__{token: token}, timeout: 60_000)
  end

  def put_async(table, key, token) do
    :sexton.apply_async(table, @realm, key, {:set, %__MODULE__{token: token}}, timeout: 60_000)
  end

  def await(table), do: :sexton.await(table, timeout: 60_000)

  def read(table, key) do
    {:ok, {%__MODULE__{token: token, roles: [:admin]}, _hlc}} =
      :sexton.read(table, @realm, key, timeout: 60_000)

    token
  end

  def fold(table, fun, initial) do
    visit = fn {key, %__MODULE__{token: token}, _hlc}, acc -> fun.(key, token, acc) end
    {:ok, result} = :sexton.fold(table, @realm, "", :infinity, visit, initial, timeout: 60_000)
    result
  end
end
