import type { VNode } from 'preact'
import { useEffect, useState } from 'preact/hooks'

const MAX_SHOWN = 3
let problems: string[] = []
let onChange = (_problems: string[]): void => {}

/** For an action that failed. It stays until it is dismissed. */
export function showProblem(message: string): void {
  onChange((problems = [...problems.filter((each) => each !== message), message].slice(-MAX_SHOWN)))
}

export function Toasts(): VNode {
  const [shown, setShown] = useState(problems)
  useEffect(() => {
    onChange = setShown
    setShown(problems)
    return () => void (problems = [])
  }, [])
  return (
    <div class="toasts">
      {shown.map((message) => (
        <div class="notice bad" role="alert" key={message}>
          <span>{message}</span>
          <button class="button small" onClick={() => setShown((problems = shown.filter((each) => each !== message)))}>
            Dismiss
          </button>
        </div>
      ))}
    </div>
  )
}
