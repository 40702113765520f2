;; How many of `count` random points in the unit square lie within the unit circle: about pi / 4 of them.
(module
  (global $state (mut i64) (i64.const 0))

  ;; A number from 0 up to 1, by a linear congruential generator.
  (func $random (result f64)
    (global.set $state
      (i64.add (i64.mul (global.get $state) (i64.const 6364136223846793005)) (i64.const 1442695040888963407)))
    (f64.mul (f64.convert_i64_u (i64.shr_u (global.get $state) (i64.const 11))) (f64.const 0x1p-53)))

  (func $square (param $x f64) (result f64)
    (f64.mul (local.get $x) (local.get $x)))

  (func (export "hits") (param $seed i64) (param $count i64) (result i64)
    (local $hits i64)
    (global.set $state (i64.mul (local.get $seed) (i64.const 0x9e3779b97f4a7c15)))
    (loop $next
      (if (i64.gt_s (local.get $count) (i64.const 0))
        (then
          (if (f64.lt (f64.add (call $square (call $random)) (call $square (call $random))) (f64.const 1))
            (then (local.set $hits (i64.add (local.get $hits) (i64.const 1)))))
          (local.set $count (i64.sub (local.get $count) (i64.const 1)))
          (br $next))))
    (local.get $hits)))
