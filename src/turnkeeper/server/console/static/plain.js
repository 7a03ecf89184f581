// A page with no behaviour of its own.

import { keepLive, restoreScroll } from "./page.js";

keepLive(restoreScroll, location.pathname === "/" ? "/inbox" : location.pathname);
