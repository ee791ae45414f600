import { useCallback, useEffect, useRef, useState } from 'preact/hooks'
import { CatnapError } from '../../sdk/index.ts'

export interface Query<Value> {
  /** The last that arrived, also while there is an error. */
  data: Value | undefined
  error: unknown
  reload: () => void
}

export interface QueryOptions<Value> {
  /** How long to wait before asking again, or null not to. A hidden tab asks for nothing. */
  everyMs?: number | ((data: Value) => number | null)
}

const AFTER_FAILURE_MS = 5000

function isFinal(error: unknown): boolean {
  return error instanceof CatnapError && [400, 403, 404, 410].includes(error.status ?? 0)
}

/** Loads afresh when `key` changes. `load` is given what it returned last for that key. */
export function useQuery<Value>(
  key: string,
  load: (signal: AbortSignal, previous: Value | undefined) => Promise<Value>,
  { everyMs }: QueryOptions<Value> = {},
): Query<Value> {
  const [state, setState] = useState<{ key: string; data?: Value; error?: unknown }>({ key })
  const latest = useRef({ load, everyMs, ask: () => {} })
  Object.assign(latest.current, { load, everyMs })

  useEffect(() => {
    const left = new AbortController()
    const { signal } = left
    let data: Value | undefined
    let timer: number | undefined
    let [isAsking, isDue] = [false, false]

    const askOnce = async (): Promise<number | null> => {
      const pace = latest.current.everyMs ?? null
      try {
        data = await latest.current.load(signal, data)
        if (!signal.aborted) setState({ key, data })
        return typeof pace === 'function' ? pace(data) : pace
      } catch (error) {
        if (!signal.aborted) setState({ key, data: isFinal(error) ? undefined : data, error })
        return pace === null || isFinal(error) ? null : AFTER_FAILURE_MS
      }
    }
    const ask = async (): Promise<void> => {
      clearTimeout(timer)
      isDue = isAsking
      if (isAsking || signal.aborted) return
      isAsking = true
      const pauseMs = await askOnce()
      isAsking = false
      if (isDue) return ask()
      if (pauseMs !== null) timer = setTimeout(() => (document.hidden ? (isDue = true) : void ask()), pauseMs)
    }

    latest.current.ask = () => void ask()
    document.addEventListener('visibilitychange', () => void (isDue && !document.hidden && ask()), { signal })
    void ask()
    return () => left.abort()
  }, [key])

  const reload = useCallback(() => latest.current.ask(), [])
  return state.key === key
    ? { data: state.data, error: state.error, reload }
    : { data: undefined, error: undefined, reload }
}
