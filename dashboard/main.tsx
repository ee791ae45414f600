import { render } from 'preact'
import { App } from './shell/app.tsx'
import { applyTheme, storedTheme } from './shell/theme.ts'

applyTheme(storedTheme())
render(<App />, document.body.appendChild(document.createElement('div')))
