// What is done with each code block of the manual, by its page and a piece of its text. A function runs it, after those
// above it. A text says why it is not run.
import clients from './client-pages.ts'
import network from './network-pages.ts'
import operator from './operator-pages.ts'
import runs from './run-pages.ts'
import sandboxes from './sandbox-pages.ts'
import templates from './template-pages.ts'

export const RECIPES = { ...clients, ...sandboxes, ...network, ...runs, ...templates, ...operator }
