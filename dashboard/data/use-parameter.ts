import { useLocation } from 'preact-iso'

/** A filter that is kept in the address, so that a view can be shared and gone back to. */
export function useParameter(name: string): [string, (value: string) => void] {
  const { path, query, route } = useLocation()
  const set = (value: string): void => {
    const search = new URLSearchParams(Object.entries({ ...query, [name]: value }).filter(([, each]) => each !== ''))
    route(search.size > 0 ? `${path}?${search.toString()}` : path, true)
  }
  return [query[name] ?? '', set]
}
